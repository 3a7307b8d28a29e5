//go:build plugin

// Decides whether a program has chosen Weft. libfabric puts a query that names no provider
// to all of them, and both MPIs begin with one. An answer takes a Go runtime, which a
// program that goes on to use another provider should not have to carry.
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "plugin.h"

// lists_weft reads a list of providers. One that starts with ^ lists those to leave out.
static bool lists_weft(const char *list)
{
	if (*list == '^')
		return false;
	while (*list) {
		size_t length = strcspn(list, ",; ");
		if (length == 4 && !strncasecmp(list, "weft", 4))
			return true;
		list += length + (list[length] != 0);
	}
	return false;
}

static bool name_has(const char *variable, const char *value, const char *word)
{
	const char *found = strcasestr(variable, word);
	return found && found < value;
}

// Programs that filter the answers themselves have variables of their own, such as
// OMPI_MCA_mtl_ofi_provider_include and SHMEM_OFI_PROVIDER.
static bool chooses_weft(const char *variable)
{
	const char *value = strchr(variable, '=');
	if (!value || !value[1])
		return false;
	return !strncmp(variable, "FI_WEFT_", 8) ||
	       (name_has(variable, value, "prov") && !name_has(variable, value, "exclude") && lists_weft(value + 1));
}

bool weft_is_chosen(const struct fi_info *hints)
{
	// libfabric does not pass on hints that name only other providers.
	const char *named = hints && hints->fabric_attr ? hints->fabric_attr->prov_name : NULL;
	if (weft_started() || (named && lists_weft(named)) || !strcmp(program_invocation_short_name, "fi_info"))
		return true;
	for (char **variable = environ; variable && *variable; variable++)
		if (chooses_weft(*variable))
			return true;
	return false;
}
