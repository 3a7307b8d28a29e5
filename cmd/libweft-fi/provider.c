//go:build plugin

// The provider's entry point, and the structures that libfabric itself frees.
#include <dlfcn.h>
#include <stdio.h>

#include "_cgo_export.h"
#include <rdma/providers/fi_prov.h>

// A layer such as ofi_rxm asks with this flag, which the installed headers lack. It would
// only slow Weft down.
#define CORE_ONLY (1ULL << 59)

static int getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints, struct fi_info **info)
{
	if (flags & CORE_ONLY || !weft_is_chosen(hints) || !weft_alias_fits(hints))
		return -FI_ENODATA;

	// A node or a service takes the place of one address of the hints, which may then be anything.
	struct fi_info own = hints ? *hints : (struct fi_info){0};
	if (node || service)
		*(flags & FI_SOURCE ? &own.src_addr : &own.dest_addr) = NULL;
	return GO(IF((!node || USABLE(node)) && (!service || USABLE(service)),
		     weftGetInfo(version, (char *)node, (char *)service, flags, hints ? &own : NULL, info)));
}

ENTRY(int, fabric, IF(USABLE(out) && (!attr->name || USABLE(attr->name)), weftFabric(attr, (struct fid **)out, (uintptr_t)context)),
      struct fi_fabric_attr *attr, struct fid_fabric **out, void *context)

#pragma weak fi_param_define
#pragma weak fi_version

static struct fi_provider *describe(void)
{
	WEFT_DEFER(describe);
	static struct fi_provider provider = {.version = WEFT_VERSION, .name = "weft", .getinfo = getinfo, .fabric = fabric};

	// libfabric passes over a provider that is older than the caller, who may be as new as
	// the library. A library that was loaded privately cannot be asked, and accepts a newer one.
	provider.fi_version = fi_version ? fi_version() : FI_VERSION(2, 999);
	weft_take_alias(&provider);
	if (fi_param_define && !weft_alias()) {
		fi_param_define(&provider, "provider", FI_PARAM_STRING, "Weft's own providers to use, between commas (default: shm,tcp)");
		fi_param_define(&provider, "alias", FI_PARAM_STRING, "The name to answer to in place of weft: tcp, tcp;ofi_rxm or verbs");
	}
	return &provider;
}

FI_EXT_INI { return describe(); }

// The library that runs may be newer than the headers here, and copies each
// structure by its own size. So every one has zeroes to spare.
static void *spacious(size_t size)
{
	enum { SPARE = 256 };
	void *p = calloc(1, size + SPARE);
	if (!p)
		abort(); // as Go does
	return p;
}
#define NEW(p) ((p) = spacious(sizeof *(p)))

struct fi_info *weft_new_info(void)
{
	struct fi_info *info;
	NEW(info);
	NEW(info->tx_attr);
	NEW(info->rx_attr);
	NEW(info->ep_attr);
	NEW(info->domain_attr);
	NEW(info->fabric_attr);

	struct later_domain_attr *later = weft_later_domain_attr(info->domain_attr);
	later->max_cntr_value = later->max_err_cntr_value = UINT64_MAX;
	return info;
}

struct later_domain_attr *weft_later_domain_attr(struct fi_domain_attr *attr)
{
	return (void *)((char *)attr + offsetof(struct fi_domain_attr, tclass) + sizeof(size_t));
}

bool weft_cuda_is_loaded(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
	return library && !dlclose(library);
}

enum fi_progress *weft_data_progress(struct fi_domain_attr *attr) { return &attr->data_progress; }

// NIC_TEXTS lists the strings that a NIC owns.
#define NIC_TEXTS(nic) { \
	&(nic)->device_attr->name, &(nic)->device_attr->device_id, &(nic)->device_attr->device_version, \
	&(nic)->device_attr->vendor_id, &(nic)->device_attr->driver, &(nic)->device_attr->firmware, \
	&(nic)->link_attr->address, &(nic)->link_attr->network_type, NULL }

static int nic_close(struct fid *fid)
{
	struct fid_nic *nic = (struct fid_nic *)fid;
	char **texts[] = NIC_TEXTS(nic);
	for (int i = 0; texts[i]; i++)
		free(*texts[i]);
	free(nic->device_attr);
	free(nic->bus_attr);
	free(nic->link_attr);
	free(nic);
	return 0;
}

static int nic_control(struct fid *fid, int command, void *arg)
{
	if (command != FI_DUP)
		return -FI_ENOSYS;
	struct fid_nic *from = (struct fid_nic *)fid, *nic = weft_new_nic();
	*nic->device_attr = *from->device_attr;
	*nic->bus_attr = *from->bus_attr;
	*nic->link_attr = *from->link_attr;
	char **texts[] = NIC_TEXTS(nic);
	for (int i = 0; texts[i]; i++)
		if (*texts[i])
			*texts[i] = strdup(*texts[i]);
	*(struct fid_nic **)arg = nic;
	return 0;
}

static const char *shown(const char *text) { return text ? text : "(null)"; }

// nic_tostr appends to buf.
static int nic_tostr(const struct fid *fid, char *buf, size_t len)
{
	const struct fid_nic *nic = (const struct fid_nic *)fid;
	const struct fi_device_attr *d = nic->device_attr;
	const struct fi_link_attr *l = nic->link_attr;
	size_t used = strnlen(buf, len);
	snprintf(buf + used, len - used,
		 "    nic:\n        fi_device_attr:\n            name: %s\n            device_id: %s\n            vendor_id: %s\n            driver: %s\n            firmware: %s\n"
		 "        fi_link_attr:\n            address: %s\n            mtu: %zu\n            speed: %zu\n            state: %s\n            network_type: %s\n",
		 shown(d->name), shown(d->device_id), shown(d->vendor_id), shown(d->driver), shown(d->firmware),
		 shown(l->address), l->mtu, l->speed, l->state == FI_LINK_UP ? "FI_LINK_UP" : "FI_LINK_DOWN", shown(l->network_type));
	return 0;
}

struct fid_nic *weft_new_nic(void)
{
	static struct fi_ops ops = {.size = sizeof ops, .close = nic_close, .control = nic_control, .tostr = nic_tostr};
	struct fid_nic *nic;
	NEW(nic)->fid = (struct fid){.fclass = FI_CLASS_NIC, .ops = &ops};
	NEW(nic->device_attr);
	NEW(nic->bus_attr);
	NEW(nic->link_attr);
	return nic;
}
