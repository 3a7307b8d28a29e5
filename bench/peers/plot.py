"""A log-log line chart as SVG."""

import math

Series = dict[str, dict[int, float]]  # contender, then size

STYLES = {
    "weft": ("Weft", "#0072b2", ""),
    "libfabric": ("libfabric", "#d55e00", "6 3"),
    "ucx": ("UCX", "#009e73", "2 3"),
}
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 640, 360, 80, 610, 50, 320


def bytes_label(size: int) -> str:
    unit = (size.bit_length() - 1) // 10
    return f"{size >> 10 * unit} {['B', 'KiB', 'MiB', 'GiB'][unit]}"


def plot(title: str, unit: str, series: Series) -> str:
    sizes = sorted({size for figures in series.values() for size in figures})
    values = [value for figures in series.values() for value in figures.values()]
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))

    def x(size: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log2(size) / math.log2(sizes[-1]), 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (math.log10(value) - low) / (high - low), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" '
        'font-size="12">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        f'<text x="{LEFT}" y="28" font-size="15">{title} ({unit})</text>',
    ]
    for power in range(low, high + 1):
        at = y(10**power)
        parts.append(
            f'<path d="M{LEFT} {at}H{RIGHT}" stroke="#ddd"/>'
            f'<text x="{LEFT - 8}" y="{at + 4}" text-anchor="end">{10**power:,}</text>'
        )
    for size in sizes[::-2]:
        parts.append(
            f'<path d="M{x(size)} {TOP}V{BOTTOM}" stroke="#ddd"/>'
            f'<text x="{x(size)}" y="{BOTTOM + 18}" text-anchor="middle">{bytes_label(size)}</text>'
        )
    for i, (who, figures) in enumerate(series.items()):
        label, colour, dashes = STYLES[who]
        pen = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes or "none"}"'
        points = " ".join(f"{x(size)},{y(value)}" for size, value in sorted(figures.items()))
        parts.append(
            f'<polyline points="{points}" {pen}/><path d="M{LEFT + 12} {TOP + 16 + 18 * i}h28" {pen}/>'
            f'<text x="{LEFT + 46}" y="{TOP + 20 + 18 * i}">{label}</text>'
        )
    return "\n".join(parts) + "\n</svg>\n"
