// One build serves as both libweft.so and libweft-fi.so, and a process may load it from
// two files, such as a wheel's and the one on FI_PROVIDER_PATH. Equal build IDs mean equal
// code at equal offsets, so the later copy can call the earlier, which is never unloaded.
#include <link.h>
#include <string.h>

#include "private.h"

ptrdiff_t weft_first_copy;

extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

static size_t padded(size_t size) { return (size + 3) & ~(size_t)3; }

static const ElfW(Nhdr) *build_id(ElfW(Addr) base, const ElfW(Phdr) *segments, int count)
{
	for (const ElfW(Phdr) *s = segments; s < segments + count; s++) {
		if (s->p_type != PT_NOTE || s->p_align > 4)
			continue;
		const char *at = (const char *)(base + s->p_vaddr), *end = at + s->p_memsz;
		while (at + sizeof(ElfW(Nhdr)) <= end) {
			const ElfW(Nhdr) *note = (const ElfW(Nhdr) *)at;
			if (note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 && !memcmp(note + 1, "GNU", 4))
				return note;
			at += sizeof *note + padded(note->n_namesz) + padded(note->n_descsz);
		}
	}
	return NULL;
}

static int compare(struct dl_phdr_info *object, size_t size, void *p)
{
	const ElfW(Nhdr) *ours = p, *theirs = build_id(object->dlpi_addr, object->dlpi_phdr, object->dlpi_phnum);
	if (!theirs || theirs->n_descsz != ours->n_descsz || memcmp(theirs + 1, ours + 1, 4 + ours->n_descsz))
		return 0;
	weft_first_copy = object->dlpi_addr - (ElfW(Addr))&__ehdr_start;
	return 1;
}

__attribute__((constructor)) static void find_first_copy(void)
{
	const ElfW(Ehdr) *header = &__ehdr_start;
	if (header->e_type != ET_DYN)
		return;
	const ElfW(Nhdr) *ours = build_id((ElfW(Addr))header, (const ElfW(Phdr) *)((const char *)header + header->e_phoff), header->e_phnum);
	if (ours)
		dl_iterate_phdr(compare, (void *)ours);
}
