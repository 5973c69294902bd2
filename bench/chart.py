"""Grouped horizontal bars, as SVG."""

from html import escape

COLOURS = ("#0072b2", "#999999", "#e69f00", "#009e73")
LEFT, TOP, PANEL_WIDTH, BAR_HEIGHT, GROUP_HEIGHT = 100, 76, 330, 13, 64


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def bar_chart(
    heading: str, series: list[str], groups: list[str], panels: dict[str, list[dict[str, float]]]
) -> str:
    """Each panel has, for each group, the values of some of the series."""
    longest = max(max(values.values()) for panel in panels.values() for values in panel)
    scale = (PANEL_WIDTH - 60) / longest
    width, height = LEFT + PANEL_WIDTH * len(panels), TOP + GROUP_HEIGHT * len(groups)
    colours = dict(zip(series, COLOURS, strict=False))
    shapes = [box(0, 0, width, height, "white"), text(10, 20, heading, 'font-weight="bold"')]
    for index, name in enumerate(series):
        x = 10 + 110 * index
        shapes += [box(x, 32, 11, 11, colours[name]), text(x + 15, 42, name)]
    for index, name in enumerate(groups):
        shapes.append(text(LEFT - 8, TOP + GROUP_HEIGHT * index + 30, name, 'text-anchor="end"'))
    for column, (title, panel) in enumerate(panels.items()):
        x = LEFT + PANEL_WIDTH * column
        shapes.append(text(x, TOP - 8, title, 'font-weight="bold"'))
        for index, values in enumerate(panel):
            for place, name in enumerate(name for name in series if name in values):
                y, length = TOP + GROUP_HEIGHT * index + BAR_HEIGHT * place, values[name] * scale
                shapes.append(box(x, y, length, BAR_HEIGHT - 1, colours[name]))
                shapes.append(text(x + length + 4, y + 10, f"{values[name]:.2f}", 'font-size="10"'))
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
    return "\n".join([head, 'font-family="sans-serif" font-size="12">', *shapes, "</svg>\n"])
