"""The figures of a results folder. Each shows only numbers that the tables hold."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import fmean
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from lamina.cohort import Status
from lamina.core.display import (
    COLOURS,
    ONE_COLUMN_INCHES,
    TWO_COLUMNS_INCHES,
    counted,
    journal_figure,
)
from lamina.core.errors import LaminaError
from lamina.core.overlaps import has_label
from lamina.core.palette import label_colour
from lamina.core.scan import LabelMap, Scan
from lamina.datasets.dataset import has_scan
from lamina.measures.cases import reading_again
from lamina.measures.dictionary import unit_of
from lamina.measures.methods import Flow
from lamina.measures.retinal import ALL_LAYERS, RADII_MM, WHOLE_COVERAGE, sector_names
from lamina.measures.rows import WITH_NUMBERS, Agreement, Region, Tables, column_stem
from lamina.measures.wall import SEGMENTS
from lamina.scoring.statistics import grouped

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_HEART = {
    "lv_edv_ml": "LV end-diastolic volume",
    "lv_ejection_fraction_percent": "LV ejection fraction",
    "myocardial_mass_g": "LV mass",
    "rv_edv_ml": "RV end-diastolic volume",
    "rv_ejection_fraction_percent": "RV ejection fraction",
    "lv_esv_ml": "LV end-systolic volume",
}
_SIZE_ENDINGS = (
    "_thickness_um",
    "_thickness_px",
    "_volume_ml",
    "_volume_mm3",
    "_area_mm2",
    "_voxels",
)
_MOST_PANELS, _MOST_CURVES, _MOST_VISITS = 9, 100, 6
_SCANS_TRIED = 3


def headline(tables: Tables) -> dict[str, str]:
    """The main columns of the visits, each with its title."""
    columns = dict.fromkeys(key for row in tables.visits for key in row.values)
    if found := {column: title for column, title in _HEART.items() if column in columns}:
        return found
    names = {column_stem(name): name for name in {row.name for row in tables.rows}}
    titles = {}
    for column in sorted(columns, key=lambda column: not column.startswith("all_layers")):
        for ending in filter(column.endswith, _SIZE_ENDINGS):
            stem = column.removesuffix(ending)
            name = names.get(stem, stem.replace("_", " "))
            quantity = ending.split("_")[1].replace("voxels", "size")
            titles[column] = f"{'label ' * name.isdigit()}{name} {quantity}"
    return dict(list(titles.items())[:_MOST_PANELS])


def flow(tables: Tables) -> "Figure":
    """What became of the scans, as a column of boxes with the losses at its side."""
    counts, reasons, patients = Flow.of(tables)
    fates: dict[Status, str] = {
        "failed": "Failed",
        "excluded": "Excluded by a reader",
        "flagged": "Flagged, and not corrected",
        "withheld": "Withheld by a check",
    }
    losses = [
        [f"{title} (n = {counts[status]:,})"]
        + [
            line
            for reason, count in reasons[status]
            for line in fill(
                f"{reason} ({count:,})", 46, max_lines=2, placeholder=f"… ({count:,})",
                initial_indent="• ", subsequent_indent="   ",
            ).splitlines()
        ]
        for status, title in fates.items()
        if counts[status]
    ]  # fmt: skip
    kept = [
        f"Scans measured (n = {sum(counts[status] for status in WITH_NUMBERS):,})",
        f"Accepted by a reader: {counts['accepted']:,}",
        f"Corrected by a reader: {counts['corrected']:,}",
        f"Passed the checks, unreviewed: {counts['unreviewed']:,}",
    ]
    received = [f"Scans received (n = {counts.total():,})", f"of {counted(patients, 'patient')}"]
    # Distances are in lines of text, downwards.
    height = sum(len(box) + 2 for box in (received, *losses, kept)) + (not losses)
    with journal_figure(1.4 * ONE_COLUMN_INCHES, 0.15 * height) as figure:
        figure.set_layout_engine("none")
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(height, 0))
        axes.set_axis_off()
        arrow = {
            "arrowstyle": "-|>",
            "color": "black",
            "linewidth": 0.7,
            "shrinkA": 0,
            "shrinkB": 0,
        }
        top = start = _box(axes, received, 0.5, (0.01, 0.45))
        for lines in losses:
            middle = top + 1 + (len(lines) + 1) / 2
            axes.annotate("", (0.38, middle), (0.23, middle), arrowprops=arrow)
            top = _box(axes, lines, top + 1, (0.38, 0.99))
        top += 1 + (not losses)
        axes.annotate("", (0.23, top), (0.23, start), arrowprops=arrow)
        _box(axes, kept, top, (0.01, 0.45))
    return figure


def _box(axes: "Axes", lines: Sequence[str], top: float, sides: tuple[float, float]) -> float:
    """Draw a box of text whose first line is bold, and return its bottom."""
    from matplotlib.patches import Rectangle

    size = sides[1] - sides[0], len(lines) + 1
    axes.add_patch(Rectangle((sides[0], top), *size, facecolor="white", ec="black", linewidth=0.7))
    for number, line in enumerate(lines):
        weight = "normal" if number else "bold"
        axes.text(sides[0] + 0.02, top + number + 1, line, va="center", fontweight=weight)
    return top + size[1]


def overlay(tables: Tables) -> "Figure | None":
    """The case of median size: three of its slices, at both ends of the cycle if it has them."""
    by_case = grouped((row for row in tables.rows if row.voxels), lambda row: row.case)
    sound = [
        name
        for name, rows in by_case.items()
        if rows[0].qc_status in WITH_NUMBERS and name in tables.sources
    ]
    systolic = {row.es_case for row in tables.heart if row.es_case != row.ed_case}
    sound = [name for name in sound if name not in systolic]
    sound.sort(key=lambda name: sum(row.volume_ml or row.voxels or 0 for row in by_case[name]))
    middle_first = sorted(enumerate(sound), key=lambda pair: abs(pair[0] - (len(sound) - 1) / 2))
    readable = (name for _, name in middle_first if has_scan(tables.sources[name][1]))
    for _, name in zip(range(_SCANS_TRIED), readable, strict=False):
        with suppress(LaminaError), reading_again():
            return _overlay(_frames_to_show(tables, name), by_case[name])
    return None


def _frames_to_show(tables: Tables, name: str) -> dict[str, tuple[Scan, LabelMap]]:
    """End-diastole and end-systole if known, else the first frame, by panel title."""
    source, case = tables.sources[name]
    scan, mask = source.read(case)
    heart = next((row for row in tables.heart if row.ed_case == name), None)
    if heart is None or heart.es_case is None:
        return {"": (scan.frame(0), mask.frame(0))}
    source, case = tables.sources[heart.es_case]
    late = (scan, mask) if heart.es_case == name else source.read(case)
    ed, es = (heart.ed_frame or 1) - 1, (heart.es_frame or 1) - 1
    return {
        "End-diastole": (scan.frame(ed), mask.frame(ed)),
        "End-systole": (late[0].frame(es), late[1].frame(es)),
    }


def _overlay(moments: dict[str, tuple[Scan, LabelMap]], rows: Sequence[Region]) -> "Figure":
    from matplotlib.lines import Line2D

    labels = {row.label: row.name for row in rows if row.label is not None}
    colours = {label: tuple(np.divide(label_colour(label), 255)) for label in labels}
    first = next(iter(moments.values()))[1]
    drawn = np.logical_or.reduce([has_label(first.slices, n, first.overlaps) for n in labels])
    held = np.flatnonzero(drawn.any(axis=(1, 2)))
    shown = list(dict.fromkeys(np.quantile(held, (0.25, 0.5, 0.75), method="nearest").tolist()))
    _, down, across = (step or 1.0 for step in first.geometry.slices_spacing_mm)
    window = _window(drawn[shown].any(axis=0), (down, across))
    shape = [
        (side.stop - side.start) * step for side, step in zip(window, (down, across), strict=True)
    ]
    # A retina is drawn taller than it is, as scanners show it.
    aspect = float(np.clip(shape[0] / shape[1], 0.45, 1.4))
    width = TWO_COLUMNS_INCHES * {1: 0.6, 2: 0.7}.get(len(shown), 0.8)
    per_line = 3 if len(shown) < 3 else 4
    height = len(moments) * width / len(shown) * aspect + 0.2 + 0.17 * -(-len(labels) // per_line)
    with journal_figure(width, height) as figure:
        grid = figure.subplots(len(moments), len(shown), squeeze=False)
        for line, (title, (scan, mask)) in zip(grid, moments.items(), strict=True):
            line[0].set_ylabel(title)
            for axes, index in zip(line, shown, strict=True):
                picture = scan.slices[index][window]
                picture = picture[..., 0] if picture.ndim == 3 and not scan.rgb else picture
                low, high = np.percentile(picture, (0.5, 99.5))
                axes.imshow(
                    picture, "gray", aspect="auto", interpolation="bilinear", vmin=low, vmax=high
                )
                for label, colour in colours.items():
                    inside = has_label(mask.slices[index][window], label, mask.overlaps)
                    if inside.any() and min(inside.shape) > 1 and not inside.all():
                        axes.contour(inside, [0.5], colors=[colour], linewidths=0.8)
                axes.set(xticks=[], yticks=[], box_aspect=aspect)
                axes.spines[:].set_visible(False)
        if first.geometry.slices_spacing_mm.across:
            _scale_bar(grid[-1, -1], across, shape[1])
        keys = [Line2D([], [], color=colour, linewidth=2) for colour in colours.values()]
        names = [fill(name, 24, max_lines=1, placeholder="…") for name in labels.values()]
        figure.legend(keys, names, loc="outside lower center", ncols=per_line)
    return figure


def _window(drawn: np.ndarray, steps: tuple[float, float]) -> tuple[slice, ...]:
    """A square around what is drawn, with a margin, as far as the picture reaches."""
    ends = [np.flatnonzero(drawn.any(axis=1 - axis))[[0, -1]] for axis in range(2)]
    sizes = [(high - low + 1) * step for (low, high), step in zip(ends, steps, strict=True)]
    sides = [
        min(1.5 * max(sizes), 3 * own) if max(sizes) > 3 * own else 1.5 * max(sizes)
        for own in sizes
    ]
    window = []
    for own, side, step, count in zip(ends, sides, steps, drawn.shape, strict=True):
        length = min(max(round(side / step), 24), count)
        start = int(np.clip(round(own.mean() - length / 2), 0, count - length))
        window.append(slice(start, start + length))
    return tuple(window)


def _scale_bar(axes: "Axes", pixel_mm: float, width_mm: float) -> None:
    decade = 10 ** np.floor(np.log10(width_mm / 4))
    length_mm = decade * max(step for step in (1, 2, 5) if step * decade <= width_mm / 4)
    ends = (0.9 - length_mm / width_mm, 0.9)
    style: dict[str, Any] = {"transform": axes.transAxes, "color": "white"}
    axes.plot(ends, (0.05, 0.05), linewidth=1.5, solid_capstyle="butt", **style)
    axes.text(fmean(ends), 0.07, f"{length_mm:g} mm", ha="center", va="bottom", **style)


def _panels(figure: "Figure", count: int) -> list["Axes"]:
    """Lettered panels, three to a line."""
    columns = min(count, 3)
    panels = [figure.add_subplot(-(-count // 3), columns, place + 1) for place in range(count)]
    for letter, axes in zip("abcdefghi", panels if count > 1 else (), strict=False):
        axes.set_title(letter, loc="left", fontweight="bold", fontsize=9)
    figure.get_layout_engine().set(wspace=0.06, hspace=0.05)  # type: ignore[union-attr, call-arg]
    return panels


def _size_inches(count: int, line_inches: float = 2.0) -> tuple[float, float]:
    widths = {1: ONE_COLUMN_INCHES, 2: 0.75 * TWO_COLUMNS_INCHES}
    return widths.get(count, TWO_COLUMNS_INCHES), line_inches * -(-count // 3) + 0.3 * (count == 1)


def _titled(title: str, column: str) -> str:
    return fill(f"{title[:1].upper()}{title[1:]} ({unit_of(column)})", 32)


def sizes(tables: Tables) -> "Figure | None":
    """The main measurements, a dot for each patient, by visit."""
    titles = headline(tables)
    if not titles:
        return None
    numbers = sorted(
        {row.visit_number for row in tables.visits if row.values}, key=lambda n: n or 0
    )
    by_visit = None not in numbers and 1 < len(numbers) <= _MOST_VISITS
    groups = grouped(
        (row for row in tables.visits if row.values),
        lambda row: (row.visit_number or 0 if by_visit else 0, row.condition.casefold()),
    )
    groups = (
        dict(sorted(groups.items()))
        if len(groups) <= _MOST_VISITS
        else {(0, ""): list(tables.visits)}
    )
    with journal_figure(*_size_inches(len(titles), 1.8)) as figure:
        for axes, (column, title) in zip(_panels(figure, len(titles)), titles.items(), strict=True):
            ticks = []
            for place, ((number, condition), rows) in enumerate(groups.items()):
                values = [row.values[column] for row in rows if column in row.values]
                name = f"Visit {number}" if number else "" if condition else "All visits"
                ticks.append("\n".join(filter(None, (name, condition[:16], f"n = {len(values)}"))))
                spread = np.random.default_rng(0).uniform(-0.16, 0.16, len(values))
                axes.scatter(place + spread, values, 9, COLOURS[1], alpha=0.6, linewidths=0)
                if len(values) > 3:
                    low, median, high = np.percentile(values, (25, 50, 75))
                    axes.bar(place, high - low, 0.5, low, fill=False, linewidth=0.7)
                    axes.hlines(median, place - 0.25, place + 0.25, "black", linewidth=1.4)
            axes.use_sticky_edges = False
            axes.set_xticks(range(len(groups)), ticks)
            axes.set(xlim=(-0.7, len(groups) - 0.3), ylabel=_titled(title, column))
    return figure


def curves(tables: Tables) -> "Figure | None":
    """Each structure's volume through the frames. A heart's curve starts at end-diastole."""
    starts = {row.ed_case: row.ed_frame or 1 for row in tables.heart}
    rows = (row for row in tables.curves if row.volume_ml and row.qc_status in WITH_NUMBERS)
    frames = {
        case: len({r.frame for r in own})
        for case, own in grouped(tables.curves, lambda r: r.case).items()
    }
    by_name = {
        name: [
            own
            for own in grouped(same, lambda row: row.case).values()
            if len(own) == frames[own[0].case] > 2
        ]
        for name, same in grouped(rows, lambda row: row.name).items()
    }
    by_name = dict([(name, own) for name, own in by_name.items() if own][:_MOST_PANELS])
    if not by_name:
        return None
    percents = np.linspace(0, 100, 101)
    with journal_figure(*_size_inches(len(by_name))) as figure:
        for axes, (name, cases) in zip(_panels(figure, len(by_name)), by_name.items(), strict=True):
            lines, cyclic = [], all(own[0].case in starts for own in cases)
            for own in cases:
                volumes = np.array([row.volume_ml for row in own])
                if cyclic:
                    volumes = np.roll(volumes, 1 - starts[own[0].case])
                    volumes = np.append(volumes, volumes[0])
                lines.append(np.interp(percents, np.linspace(0, 100, len(volumes)), volumes))
            some = np.array(lines[:: -(-len(lines) // _MOST_CURVES)])
            axes.plot(percents, some.T, color=COLOURS[6], linewidth=0.6, alpha=0.7)
            axes.plot(percents, np.median(lines, axis=0), color=COLOURS[1], linewidth=1.6)
            axes.set(xlim=(0, 100), ylim=(0, 1.08 * some.max()))
            axes.set_xlabel("Cycle, from end-diastole (%)" if cyclic else "Frames (%)")
            axes.set_ylabel(_titled(name, "volume_ml"))
            axes.text(0.98, 0.03, f"n = {len(lines)}", ha="right", transform=axes.transAxes)
    return figure


def _wedges(
    axes: "Axes",
    places: Sequence[tuple[float, float, float, float]],
    values: Sequence[float | None],
    limits: tuple[float, float],
    form: str,
) -> Any:
    """A chart of wedges, each as (inner radius, outer radius, first and last angle in degrees)."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize
    from matplotlib.patches import Wedge

    scale = ScalarMappable(Normalize(*limits), "viridis")
    for (inner, outer, first, last), value in zip(places, values, strict=True):
        colour = "0.92" if value is None else scale.to_rgba(np.array(value))
        ring = outer - inner if inner else None
        axes.add_patch(Wedge((0, 0), outer, first, last, width=ring, fc=colour, ec="white", lw=0.8))
        reach, angle = (inner + outer) / 2 * bool(inner), np.radians((first + last) / 2)
        text = "–" if value is None else f"{value:z{form}}"
        is_dark = value is not None and value < limits[0] + 0.6 * (limits[1] - limits[0])
        axes.text(
            reach * np.cos(angle), reach * np.sin(angle), text,
            ha="center", va="center", fontsize=6.5, color="white" if is_dark else "black",
        )  # fmt: skip
    axes.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.2), aspect="equal")
    axes.set_axis_off()
    return scale


def _name_sides(axes: "Axes", up: str, right: str, down: str, left: str) -> None:
    for text, x, y in ((up, 0, 1), (right, 1, 0), (down, 0, -1), (left, -1, 0)):
        axes.text(1.1 * x, 1.1 * y, text, ha="center", va="center", rotation=-90 * x, fontsize=6.5)


def bulls_eye(tables: Tables) -> "Figure | None":
    """The mean wall of all hearts in the AHA segments: the base outside, the septum at the left."""
    views = {
        "ed_thickness_mm": "End-diastolic thickness",
        "es_thickness_mm": "End-systolic thickness",
        "thickening_percent": "Thickening",
    }
    known = {c: [row for row in tables.segments if getattr(row, c) is not None] for c in views}
    known = {column: rows for column, rows in known.items() if rows}
    if not known:
        return None
    places = [
        (
            0.74 - 0.26 * p.level,
            1 - 0.26 * p.level,
            180 - p.start_degrees - p.width_degrees,
            180.0 - p.start_degrees,
        )
        for p in SEGMENTS
    ]
    means = {}
    for column, rows in known.items():
        own = grouped(rows, lambda row: row.segment)
        means[column] = [
            fmean(getattr(row, column) for row in own[n]) if n in own else None
            for n in range(1, 17)
        ]
    with journal_figure(*_size_inches(len(known), 2.7)) as figure:
        for axes, column in zip(_panels(figure, len(known)), known, strict=True):
            unit = unit_of(column)
            alike = [
                v for c, own in means.items() if unit_of(c) == unit for v in own if v is not None
            ]
            limits = min(0, *alike), max(1, *alike)
            scale = _wedges(axes, places, means[column], limits, ".1f" if unit == "mm" else ".0f")
            _name_sides(axes, "anterior", "lateral", "inferior", "septal")
            count = len({row.study for row in known[column]})
            label = f"{views[column]} ({unit}), n = {count}"
            figure.colorbar(scale, ax=axes, location="bottom", shrink=0.75, pad=0.02, label=label)
    return figure


def etdrs(tables: Tables) -> "Figure | None":
    """The mean thickness of each layer in the ETDRS sectors, drawn as a right eye."""
    rows = [
        r
        for r in tables.etdrs
        if r.thickness_um is not None and (r.coverage or 0) >= WHOLE_COVERAGE
    ]
    sided = [row for row in rows if row.eye != "unknown"]
    names = sector_names("right" if sided else None)
    layers = grouped(sided or rows, lambda row: row.name)
    if not layers:
        return None
    shown = sorted(layers, key=lambda name: name != ALL_LAYERS)[:_MOST_PANELS]
    radii = [radius / RADII_MM[-1] for radius in RADII_MM]
    places = [(0.0, radii[0], 0.0, 360.0)] + [
        (radii[ring], radii[ring + 1], 45.0 - 90 * side, 135.0 - 90 * side)
        for ring in range(2)
        for side in range(4)
    ]
    with journal_figure(*_size_inches(len(shown), 2.3)) as figure:
        for axes, layer in zip(_panels(figure, len(shown)), shown, strict=True):
            own = grouped(layers[layer], lambda row: row.sector)
            means = [
                fmean(r.thickness_um or 0 for r in own[n]) if n in own else None for n in names
            ]
            known = [mean for mean in means if mean is not None]
            _wedges(axes, places, means, (0.9 * min(known), 1.1 * max(known) + 0.1), ".0f")
            _name_sides(axes, *(name.removeprefix("inner ") for name in names[1:5]))
            count = len({row.case for row in layers[layer]})
            caption = fill(f"{_titled(layer, 'thickness_um')}, n = {count}", 32)
            axes.text(0, -1.25, caption, ha="center", va="top")
    return figure


def _bland_altman(rows: Sequence[Agreement], difference: str) -> "Figure | None":
    by_quantity = {row.quantity: row for row in rows}
    shown = {
        title: by_quantity[column] for column, title in _HEART.items() if column in by_quantity
    }
    if not shown:
        layers = [
            row for row in rows if row.quantity.startswith("thickness") and "," not in row.name
        ]
        layers.sort(key=lambda row: row.name != ALL_LAYERS)
        shown = {row.name: row for row in (layers or rows)[:_MOST_PANELS]}
    if not shown:
        return None
    with journal_figure(*_size_inches(len(shown), 2.15)) as figure:
        for axes, (title, row) in zip(_panels(figure, len(shown)), shown.items(), strict=True):
            ours, theirs = np.array([point[1:] for point in row.points]).T
            axes.axhline(0, color="0.8", linewidth=0.6, zorder=0)
            axes.scatter(
                (ours + theirs) / 2, ours - theirs, 10, COLOURS[1], alpha=0.7, linewidths=0
            )
            lines = {row.bias: "-"}
            if row.lower_limit is not None and row.upper_limit is not None:
                lines = {row.lower_limit: "--", row.upper_limit: "--"} | lines
            for level, style in lines.items():
                axes.axhline(level, color="black", linewidth=0.7, linestyle=style)
                place = axes.get_yaxis_transform()
                axes.text(
                    1.01,
                    level,
                    f"{level:z.3g}".replace("-", "−"),
                    va="center",
                    fontsize=6.5,
                    transform=place,
                )
            axes.margins(0.08, 0.12)
            if np.allclose(ours, theirs):
                axes.set_ylim(-1, 1)
            axes.set_title(f"n = {row.count}", loc="right", fontsize=7.5)
            axes.set_xlabel(f"{_titled(title, row.quantity)},\nmean of both")
            axes.set_ylabel(
                f"{difference} ({unit_of(f'{row.quantity}_change').replace('percentage ', '')})"
            )
    return figure


# By the name of its file, each figure; the one that says most about the numbers comes first.
FIGURES: dict[str, Callable[[Tables], "Figure | None"]] = {
    "sizes": sizes,
    "curves": curves,
    "bulls-eye": bulls_eye,
    "etdrs": etdrs,
    "agreement": lambda tables: _bland_altman(tables.agreement, "Mask − truth"),
    "readers": lambda tables: _bland_altman(tables.readers, "First − second"),
    "overlay": overlay,
    "flow": flow,
}
