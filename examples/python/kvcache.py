"""A KV cache streams from a prefill worker to a decoder, layer by layer, and one request is aborted.

    python3 kvcache.py

The decoder grants each request its own pages. The worker writes a layer as one batch of scattered pages, with a
notice, while it computes the next. To abort, the decoder revokes the grant: no byte lands after that, whatever
the worker is doing, so the next request gets the same pages at once.
"""

import multiprocessing
import struct

import torch

import weft

LAYERS, PAGES, PAGE_SHAPE = 8, 256, (2, 16, 128)  # a page has the keys and the values of 16 tokens
BLOCKS = 64  # the pages of a request, in each layer
TAG_RESERVE, TAG_GRANT, TAG_LAYERS = 1, 2, 100
GRANT = struct.Struct("<QQ")  # a request's number, and its key


def new_cache() -> torch.Tensor:
    return torch.zeros(LAYERS, PAGES, *PAGE_SHAPE, dtype=torch.bfloat16)


def offsets(cache: torch.Tensor, layer: int, table: torch.Tensor) -> torch.Tensor:
    """Returns where some pages of a layer lie, in bytes."""
    return (layer * PAGES + table) * cache[0, 0].nbytes


def layer_tag(request: int, layer: int) -> int:
    return TAG_LAYERS + request * LAYERS + layer


def compute(request: int, layer: int) -> torch.Tensor:
    """Stands for the model."""
    noise = torch.Generator().manual_seed(layer_tag(request, layer))
    return torch.randn(BLOCKS, *PAGE_SHAPE, generator=noise).bfloat16()


def prefill(addr: str, requests: int) -> None:
    cache, table = new_cache(), torch.randperm(PAGES)[:BLOCKS]
    lengths = torch.full((BLOCKS,), cache[0, 0].nbytes)
    with weft.open(no_listen=True) as endpoint:
        decoder = endpoint.connect(addr)
        for _ in range(requests):
            granted = bytearray(GRANT.size)
            decoder.send(TAG_RESERVE, b"")
            decoder.recv(TAG_GRANT, granted)
            request, key = GRANT.unpack(granted)
            writes = []
            for layer in range(LAYERS):
                cache[layer, table] = compute(request, layer)
                remote = (layer * BLOCKS + torch.arange(BLOCKS)) * lengths  # a grant is one run of bytes
                batch = weft.Batch(key, cache, torch.stack([offsets(cache, layer, table), remote, lengths], dim=1))
                writes.append(decoder.start_write(batch, weft.Notice(layer_tag(request, layer))))
            try:
                weft.wait_all(writes)  # only then are these pages ours again
            except weft.AccessError:
                print(f"request {request}: the worker was told to stop", flush=True)


def decode(endpoint: weft.Endpoint, wanted_layers: list[int]) -> None:
    cache, table = new_cache(), torch.randperm(PAGES)[:BLOCKS]
    starts = torch.cat([offsets(cache, layer, table) for layer in range(LAYERS)])
    ranges = torch.stack([starts, torch.full_like(starts, cache[0, 0].nbytes)], dim=1)
    region = endpoint.expose(cache, weft.Access.REMOTE_WRITE)  # its own key is given to nobody
    for request, wanted in enumerate(wanted_layers):
        worker = endpoint.recv(TAG_RESERVE, bytearray(), timeout=60).peer
        with region.grant_ranges(ranges, weft.Access.REMOTE_WRITE) as grant:
            worker.send(TAG_GRANT, GRANT.pack(request, grant.key))
            for layer in range(wanted):
                worker.recv(layer_tag(request, layer), bytearray())  # this raises if the worker dies
                if not torch.equal(cache[layer, table], compute(request, layer)):
                    raise SystemExit(f"layer {layer} of request {request} is wrong")
        for layer in range(wanted, LAYERS):
            worker.drop(layer_tag(request, layer))  # its notice may be on its way
        outcome = f"received {len(ranges)} pages" if wanted == LAYERS else f"aborted after {wanted} layers"
        print(f"request {request}: {outcome}", flush=True)


def main() -> None:
    wanted_layers = [LAYERS, 2, LAYERS]
    with weft.open() as endpoint:
        # A child that is forked once Weft is in use cannot use it, so the worker is spawned.
        worker = multiprocessing.get_context("spawn").Process(target=prefill, args=(endpoint.addr, len(wanted_layers)))
        worker.start()
        decode(endpoint, wanted_layers)
        worker.join()
    raise SystemExit(worker.exitcode)


if __name__ == "__main__":
    main()
