//go:build plugin

// Many programs choose a provider from a fixed table of names. FI_WEFT_ALIAS has the plug-in
// register under such a name, with a version so high that libfabric hides its own provider.
//
// libfabric finds "verbs;ofi_rxm" by its last part, and a library can register only once. So for
// a layered name the plug-in is ofi_rxm, and gives the first part in each entry.
#include <stdio.h>
#include <strings.h>

#include "plugin.h"
#include <rdma/providers/fi_prov.h>

static const struct { const char *value; struct alias alias; } aliases[] = {
	{"tcp", {"tcp", "tcp", false}},
	{"tcp;ofi_rxm", {"tcp;ofi_rxm", "tcp", true}},
	{"verbs", {"verbs;ofi_rxm", "verbs", true}}, // libfabric's verbs has no RDM endpoints of its own
	{"verbs;ofi_rxm", {"verbs;ofi_rxm", "verbs", true}},
};

static const struct alias *taken;

const struct alias *weft_alias(void) { return taken; }

void weft_take_alias(struct fi_provider *provider)
{
	const char *value = getenv("FI_WEFT_ALIAS");
	if (!value || !*value)
		return;
	for (size_t i = 0; i < sizeof aliases / sizeof *aliases; i++)
		if (!strcasecmp(value, aliases[i].value))
			taken = &aliases[i].alias;
	if (!taken) {
		fprintf(stderr, "weft: FI_WEFT_ALIAS is \"%s\", and is ignored: want tcp, tcp;ofi_rxm or verbs\n", value);
		return;
	}
	provider->name = taken->layered ? "ofi_rxm" : taken->core;
	provider->version = WEFT_ALIAS_VERSION;
}

bool weft_alias_fits(const struct fi_info *hints)
{
	const char *name = hints && hints->fabric_attr ? hints->fabric_attr->prov_name : NULL;
	if (!taken || !taken->layered || !name || !*name)
		return true;
	// libfabric asks a layer whichever provider is named below it.
	size_t n = strlen(taken->core);
	return *name == '^' || !strcasecmp(name, "ofi_rxm") || (!strncasecmp(name, taken->core, n) && (!name[n] || name[n] == ';'));
}
