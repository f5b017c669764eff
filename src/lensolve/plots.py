"""One page that shows a result: data, estimate, sources, uncertainty, residuals and PSF."""

import sys
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import AsinhNorm, ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from ._typing import Array
from .io.dataset import Axis, Dataset, Restoration, blurred_axes
from .io.regridding import layout_of
from .psf.centring import centred_in

_MOST_FRAMES = {1: 4, 2: 5, 3: 1}
_COLOURS = dict.fromkeys(("data", "estimate", "extended"), "magma")
_COLOURS |= {"std": "cividis", "residuals": "RdBu_r"}
_MOST_MARKED = 200
_PSF_WINGS = 0.003  # of the peak, where the scale of a PSF turns logarithmic
_NEAR_SLICE = 1.5  # samples
_MASKED, _REJECTED = "#5fa8a0", "#00e000"


def report(result: Restoration, source: Dataset | None = None, with_std: bool = True) -> Figure:
    """Draw curves with a band in 1-D, images in 2-D and three slices through the peak in 3-D.

    `source` supplies the coordinates and units. A batch shows its first few frames.
    """
    layout = layout_of(result, source)
    layers = {"estimate": layout.values}
    first, *others = _observed(result)
    layers |= first
    if len(sources := result.sources):
        layers["extended"] = np.asarray(result.extended)
    axes = sorted(blurred_axes(result))[-3:]
    has_marks = len(sources) and sources["position"].shape[1] == len(axes)  # not if given flat
    is_grid = layers["data"].shape == layout.values.shape
    if with_std and is_grid and len(axes) > 1:
        layers["std"] = np.asarray(result.std)
    elif with_std:
        layers["low"], layers["high"] = map(np.asarray, result.interval(0.95))

    title = [layout.path.name] if layout.path else []
    if not is_grid:  # a general forward map: the data and the unknowns share no axes
        figure = _figure(10, 7)
        flat = {name: values.ravel() for name, values in layers.items()}
        _curves(_curve_panels(figure, flat, 1, False)[0], flat, Axis(), layout.unit)
        return figure

    batch = [size for i, size in enumerate(layout.values.shape) if i not in axes]
    indices = list(islice(np.ndindex(*batch), _MOST_FRAMES[len(axes)]))
    last = range(-len(axes), 0)
    frames = {
        f"frame {', '.join(map(str, index))}" if batch else "": {
            name: np.moveaxis(values, axes, last)[index] for name, values in layers.items()
        }
        | ({"sources": _positions_in(index, sources)} if has_marks else {})
        for index in indices
    }
    psfs = psf if isinstance(psf := getattr(result, "psf", None), list) else [psf]
    if (psf := psfs[0]) is not None and psf.ndim in (len(axes), len(batch) + len(axes)):
        for index, frame in zip(indices, frames.values(), strict=True):
            frame["psf"] = np.moveaxis(psf, axes, last)[index] if psf.ndim > len(axes) else psf
    if len(indices) < np.prod(batch):
        title.append(f"first {len(indices)} of {np.prod(batch)} frames")
    if others and not batch:
        shown = [first, *others][: max(_MOST_FRAMES[len(axes)], 2)]
        frames = {
            f"observation {n}": frames[""] | own | {"psf": psfs[n]} for n, own in enumerate(shown)
        }
    if others and (count := 1 if batch else len(frames)) <= len(others):
        title.append(f"first {count} of {len(others) + 1} observations")
    grid = [layout.axes[i] for i in axes]
    if len(axes) == 1:
        finer = layout.values.size // np.size(
            result.data[0] if isinstance(result.data, list) else result.data
        )
        figure = _curve_page(frames, grid[0], layout.unit, finer)
    else:
        figure = _image_page(frames, grid, layout)
    if title:
        figure.suptitle(": ".join(title), parse_math=False)
    return figure


def _observed(result: Restoration) -> list[dict[str, Array]]:
    """The layers of each observation. Those of a joint fit are put on the estimate's grid."""
    found = {name: getattr(result, name) for name in ("data", "fitted", "residuals")}
    if (rejected := getattr(result, "rejected", None)) is not None:
        found["rejected"] = rejected
    is_list = isinstance(found["data"], list)
    rows = zip(*found.values(), strict=True) if is_list else [found.values()]
    each = [dict(zip(found, map(np.asarray, row), strict=True)) for row in rows]
    record = result.record() if is_list or each[0]["data"].shape != result.estimate.shape else {}
    if "oversample" not in record:
        return each
    placings = {own["number"]: own for own in record["observations"]}
    axes, shape = blurred_axes(result), result.estimate.shape
    for number, layers in enumerate(each):
        shifts = placings.get(number, {}).get("shift", [0] * len(axes))
        for name, values in layers.items():
            for axis, step, shift in zip(axes, record["oversample"], shifts, strict=True):
                values = _stretched(values, axis, step, shift, shape[axis])
                values = values / step if name in ("data", "fitted") else values
            layers[name] = values
    return each


def _stretched(values: Array, axis: int, step: int, shift: float, size: int) -> Array:
    """Each value at the samples of a finer grid that it covers, and a blank at any others."""
    index = np.floor((np.arange(size) + 0.5) / step - shift).astype(int)
    index[(index < 0) | (index >= values.shape[axis])] = -1
    blank = np.full_like(values.take([0], axis), False if values.dtype == bool else np.nan)
    return np.concatenate([values, blank], axis).take(index, axis)


def psf_page(psf: Dataset, axes: tuple[int, ...]) -> Figure:
    """A PSF, or those of the first few frames: in three slices if it is a stack's."""
    grid, last = [psf.axes[i] for i in axes], range(-len(axes), 0)
    each = np.moveaxis(psf.values, axes, last)
    each = each.reshape(-1, *each.shape[-len(axes) :])[:4]
    cuts = 3 if len(axes) == 3 else 1
    figure = _figure(4.4 * cuts + 2 * (len(axes) == 1), 3.8 * len(each))
    for row, one in zip(figure.subplots(len(each), cuts, squeeze=False), each, strict=True):
        for cut, panel in enumerate(row):
            _draw_psf(panel, one, grid, cut, psf.header is not None)
    return figure


def _draw_psf(panel: Any, psf: Array, grid: list[Axis], cut: int, upward: bool) -> None:
    """Relative to its peak, about its origin. Of a stack, the slice across the axis `cut`."""
    psf, title = psf / np.nanmax(psf, initial=1e-300), "PSF"
    lit = np.argwhere(~(abs(psf) < _PSF_WINGS / 30)) - np.array(psf.shape) // 2
    psf = centred_in(psf, tuple(np.minimum(2 * abs(lit).max(axis=0) + 5, psf.shape)))
    if psf.ndim == 3:
        psf, title = psf.take(psf.shape[cut] // 2, cut), f"PSF at {'zyx'[cut]} = 0"
        grid = grid[:cut] + grid[cut + 1 :]
    panel.set_title(title)
    panel.tick_params(labelsize=8)
    if psf.ndim == 1:
        panel.plot((np.arange(len(psf)) - len(psf) // 2) * (grid[0].step or 1), psf, color="C4")
        panel.set_yscale("asinh", linear_width=_PSF_WINGS)
        _plain_ticks(panel.yaxis, _PSF_WINGS)
        return
    (top, bottom), across = ((-(n // 2) - 0.5, n - n // 2 - 0.5) for n in psf.shape)
    image = panel.imshow(
        psf,
        "magma",
        AsinhNorm(_PSF_WINGS, float(np.nanmin(psf, initial=0)), 1),
        aspect=_aspect(*grid),
        origin="lower" if upward else "upper",
        extent=(*across, *((top, bottom) if upward else (bottom, top))),
    )
    bar = panel.figure.colorbar(image, cax=panel.inset_axes((1.02, 0, 0.04, 1)))
    _plain_ticks(bar.ax.yaxis, _PSF_WINGS)
    bar.ax.tick_params(labelsize=8)


def _positions_in(frame: tuple[int, ...], sources: Array) -> Array:
    if frame:
        sources = sources[(sources["frame"].reshape(len(sources), -1) == frame).all(axis=1)]
    return sources["position"]


def _count(sources: Array) -> str:
    if len(sources) > _MOST_MARKED:
        return f"brightest {_MOST_MARKED} of {len(sources)} sources"
    return f"{len(sources)} source{'s' * (len(sources) != 1)}"


def _defects(rejected: Array) -> str:
    count = int(np.count_nonzero(rejected))
    return f"{count} rejected sample{'s' * (count != 1)}"


def _figure(width: float, height: float) -> Figure:
    # Those who use pyplot expect `show` to find the figure; nobody else should pay for a window.
    make = getattr(sys.modules.get("matplotlib.pyplot"), "figure", Figure)
    return make(figsize=(width, height), layout="constrained")


def _linear_width(values: Array) -> float | None:
    """Where an asinh scale should turn logarithmic, if a few peaks would hide all the rest."""
    finite = values[np.isfinite(values)]
    if finite.size == 0:
        return None
    low, middle, upper, high, peak = np.percentile(finite, (20, 50, 70, 80, 100))
    if peak <= 0 or peak - middle <= 15 * (high - low) or abs(middle) > peak / 10:
        return None
    return float(max(2 * (upper - middle), abs(middle), peak * 4e-4))


def _curve_page(frames: dict[str, dict[str, Array]], axis: Axis, unit: str, finer: int) -> Figure:
    """The `axis` is the estimate's, which is `finer` than the data and their PSF."""
    figure = _figure(max(10, 4.5 * len(frames)), 7.5)
    panels = _curve_panels(figure, next(iter(frames.values())), len(frames), True)
    for column, (name, layers) in zip(panels, frames.items(), strict=True):
        _curves(column, layers, axis, unit)
        column[0].set_title(name, y=1)
        if "psf" in layers:
            inset, step = column[0].inset_axes((0, 1.32, 1, 0.5)), finer * (axis.step or 1)
            _draw_psf(inset, layers["psf"], [Axis(step=step)], 0, False)
    return figure


def _curve_panels(figure: Figure, layers: dict[str, Array], columns: int, sharex: bool) -> Any:
    heights = (3, 3, 2, 1.3) if "extended" in layers else (3, 3, 1.3)
    figure.set_figheight(sum(heights) + 2 * ("psf" in layers))
    return figure.subplots(
        len(heights), columns, sharex=sharex, squeeze=False, height_ratios=heights
    ).T


def _curves(panels: Any, layers: dict[str, Array], axis: Axis, unit: str) -> None:
    def positions(name: str) -> Array:
        return axis.at(np.arange(len(layers[name])))

    top, middle, *_, bottom = panels
    dots = {"marker": ".", "linestyle": "", "rasterized": True}
    dots["markersize"] = 5 if len(layers["data"]) < 300 else 2
    top.plot(positions("data"), layers["data"], color="0.55", label="data", **dots)
    top.plot(positions("data"), layers["fitted"], color="C1", linewidth=1.2, label="fitted")
    if (rejected := layers.get("rejected")) is not None and rejected.any():
        at = positions("data")[rejected], layers["fitted"][rejected]
        top.plot(*at, "x", color=_REJECTED, label=_defects(rejected), rasterized=True)
    x = positions("estimate")
    middle.plot(x, layers["estimate"], color="C0", linewidth=1.2, label="estimate")
    if "low" in layers:
        band = {"alpha": 0.3, "linewidth": 0, "rasterized": True, "label": "95% interval"}
        middle.fill_between(x, layers["low"], layers["high"], color="C0", **band)
    widths = [_linear_width(layers["data"])] * 2
    if len(sources := layers.get("sources", ())):
        marks = axis.at(layers["sources"][:_MOST_MARKED, 0])
        style = {"color": "C3", "markersize": 18, "label": _count(sources)}
        # Along the top edge, where they cover no line.
        middle.plot(
            marks, np.ones_like(marks), "|", transform=middle.get_xaxis_transform(), **style
        )
    if "extended" in layers:
        panels[2].plot(x, layers["extended"], color="C2", linewidth=1.2, label="extended light")
        widths[1:] = (_linear_width(layers[name]) for name in ("estimate", "extended"))
    for panel, width in zip(panels[:-1], widths, strict=True):
        if width:
            panel.set_yscale("asinh", linear_width=width)
            panel.autoscale_view()
            _plain_ticks(panel.yaxis, width)
        panel.set_ylabel(unit, parse_math=False)
        panel.legend(loc="upper right", frameon=False)
    bottom.axhspan(-2, 2, color="0.9")
    bottom.plot(positions("data"), layers["residuals"], color="0.25", **dots)
    bottom.set_ylabel("residuals (σ)")
    bottom.set_xlabel(_axis_label(axis, "sample"), parse_math=False)


def _plain_ticks(axis: Any, linear_width: float) -> None:
    """Ticks on an asinh scale: zero and powers of ten, leaving out those that would crowd it."""
    low, high = axis.get_view_interval()
    powers = 10.0 ** np.arange(np.ceil(np.log10(linear_width / 2)), np.log10(max(high, -low)))
    if len(powers) < 3:
        powers = np.outer(powers, (1, 3)).ravel()
    ticks = [tick for tick in (*-powers[::-1], 0, *powers) if low <= tick <= high]
    axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    axis.set_minor_locator(NullLocator())


def _axis_label(axis: Axis, default: str) -> str:
    name = axis.name or (axis.label.lower() if axis.step else default)
    return f"{name} ({axis.unit})" if axis.step and axis.unit else name


@dataclass
class _Plane:
    name: str
    layers: dict[str, Array]
    #: The height of a sample over its width.
    aspect: float
    norms: dict[str, Normalize]
    #: The axis of a stack that it lies across.
    cut: int = 0


def _aspect(rows: Axis, columns: Axis) -> float:
    is_known = rows.step and columns.step and rows.unit == columns.unit
    return abs((rows.step or 1) / (columns.step or 1)) if is_known else 1.0


def _planes(name: str, layers: dict[str, Array], grid: list[Axis]) -> list[_Plane]:
    if len(grid) == 2:
        return [_Plane(name, layers, _aspect(*grid), _norms([layers]))]
    estimate = layers["estimate"]
    peak = np.unravel_index(np.argmax(np.nan_to_num(estimate, nan=-np.inf)), estimate.shape)
    cuts = [
        {k: v if k in ("sources", "psf") else v.take(peak[i], i) for k, v in layers.items()}
        for i in range(3)
    ]
    if (sources := layers.get("sources")) is not None:
        for i, cut in enumerate(cuts):
            cut["sources"] = np.delete(sources[abs(sources[:, i] - peak[i]) <= _NEAR_SLICE], i, 1)
    norms = _norms(cuts)
    return [
        _Plane(
            f"{name} {'zyx'[i]} = {peak[i]}".strip(),
            cut,
            _aspect(*grid[:i], *grid[i + 1 :]),
            norms,
            i,
        )
        for i, cut in enumerate(cuts)
    ]


def _image_page(frames: dict[str, dict[str, Array]], grid: list[Axis], layout: Dataset) -> Figure:
    planes = [plane for name, layers in frames.items() for plane in _planes(name, layers, grid)]
    names = [name for name in _COLOURS if name in planes[0].layers]
    shapes = [np.divide(*plane.layers["data"].shape) * plane.aspect for plane in planes]
    heights = np.clip(shapes, 0.3, 1.6)
    columns = len(names) + ("psf" in planes[0].layers)
    figure = _figure(3.9 * columns, 3.0 * heights.sum() + 0.45 * len(planes) + 0.9)
    panels = figure.subplots(len(planes), columns, squeeze=False, height_ratios=heights)
    unit = f" ({layout.unit})" if layout.unit else ""
    titles = {"std": f"standard deviation{unit}", "residuals": "residuals (σ)"}
    titles["extended"] = f"extended light{unit}"
    for row, plane, shape, height in zip(panels, planes, shapes, heights, strict=True):
        for panel, name in zip(row, names, strict=False):
            norm = plane.norms[name]
            image = panel.imshow(
                plane.layers[name],
                norm=norm,
                cmap=colormaps[_COLOURS[name]].with_extremes(bad=_MASKED),
                aspect=plane.aspect * height / shape,
                origin="upper" if layout.header is None else "lower",  # as FITS viewers do
            )
            bar = figure.colorbar(image, cax=panel.inset_axes((1.02, 0, 0.04, 1)))
            if isinstance(norm, AsinhNorm):
                _plain_ticks(bar.ax.yaxis, norm.linear_width)
            for ruler in (panel.xaxis, panel.yaxis):
                ruler.set_major_locator(MaxNLocator(4, integer=True))
            for part in (panel, bar.ax):
                part.tick_params(labelsize=8)
            panel.tick_params(labelleft=name == "data")
            if plane is planes[0]:
                panel.set_title(titles.get(name, name + unit), parse_math=False)
        row[0].set_ylabel(plane.name)
        if "psf" in plane.layers:
            _draw_psf(row[-1], plane.layers["psf"], grid, plane.cut, layout.header is not None)
        if (rejected := plane.layers.get("rejected")) is not None and rejected.any():
            marks = np.ma.masked_equal(rejected.astype(float), 0)
            place = {"aspect": row[0].get_aspect(), "origin": image.origin}
            row[0].imshow(marks, ListedColormap([_REJECTED]), interpolation="nearest", **place)
            row[0].set_xlabel(f"{_defects(rejected)} in green", fontsize=9)
        if len(sources := plane.layers.get("sources", ())):
            _ring(row[1], sources)
    return figure


def _ring(panel: Any, sources: Array) -> None:
    """Open rings, which leave each source in sight, and shrink as the field gets crowded."""
    rows, columns = sources[:_MOST_MARKED].T
    size = np.clip(60 / len(rows) ** 0.5, 4.5, 11)
    style = {"color": "cyan", "fillstyle": "none", "markeredgewidth": size / 14}
    panel.plot(columns, rows, "o", markersize=size, scalex=False, scaley=False, **style)
    panel.set_xlabel(f"{_count(sources)} ringed", fontsize=9)


def _norms(planes: list[dict[str, Array]]) -> dict[str, Normalize]:
    """Data and estimate share a scale, so that what sharpening did can be read off."""
    shared = _norm([plane[name] for plane in planes for name in ("data", "estimate")])
    norms = {"data": shared, "estimate": shared, "residuals": Normalize(-4, 4)}
    # Compact objects that are not points stay in the extended light, and would darken the rest.
    for name, top in ("extended", 99.95), ("std", 100):
        if name in planes[0]:
            norms[name] = _norm([plane[name] for plane in planes], top)
    return norms


def _norm(planes: list[Array], top: float = 100) -> Normalize:
    finite = np.concatenate([values[np.isfinite(values)] for values in planes])
    if finite.size == 0:
        return Normalize(0, 1)
    low, high = np.percentile(finite, (0.1, top)).tolist()
    width = _linear_width(finite.clip(None, high))
    return AsinhNorm(width, low, high) if width else Normalize(low, high)
