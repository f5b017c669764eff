"""One page that shows a result: data, estimate, uncertainty and residuals."""

import sys
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import AsinhNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from ._typing import Array
from .io.dataset import Axis, Dataset, Restoration, blurred_axes, layout_of

_MOST_FRAMES = {1: 4, 2: 5, 3: 1}
_COLOURS = {"data": "magma", "estimate": "magma", "std": "cividis", "residuals": "RdBu_r"}
_MASKED = "#5fa8a0"


def report(result: Restoration, source: Dataset | None = None, with_std: bool = True) -> Figure:
    """Draw curves with a band in 1-D, images in 2-D and three slices through the peak in 3-D.

    `source` supplies the coordinates and units. A batch shows its first few frames.
    """
    layout = layout_of(result, source)
    layers = {"estimate": layout.values}
    layers |= {name: np.asarray(getattr(result, name)) for name in ("data", "fitted", "residuals")}
    axes = sorted(blurred_axes(result))[-3:]
    is_grid = layers["data"].shape == layout.values.shape
    if with_std and is_grid and len(axes) > 1:
        layers["std"] = np.asarray(result.std)
    elif with_std:
        layers["low"], layers["high"] = map(np.asarray, result.interval(0.95))

    title = [layout.path.name] if layout.path else []
    if not is_grid:  # a general forward map: the data and the unknowns share no axes
        figure = _figure(10, 7)
        flat = {name: values.ravel() for name, values in layers.items()}
        _curves(figure.subplots(3, height_ratios=(3, 3, 1.3)), flat, Axis(), layout.unit)
        return figure

    batch = [size for i, size in enumerate(layout.values.shape) if i not in axes]
    indices = list(islice(np.ndindex(*batch), _MOST_FRAMES[len(axes)]))
    last = range(-len(axes), 0)
    frames = {
        f"frame {', '.join(map(str, index))}" if batch else "": {
            name: np.moveaxis(values, axes, last)[index] for name, values in layers.items()
        }
        for index in indices
    }
    if len(indices) < np.prod(batch):
        title.append(f"first {len(indices)} of {np.prod(batch)} frames")
    grid = [layout.axes[i] for i in axes]
    if len(axes) == 1:
        figure = _curve_page(frames, grid[0], layout.unit)
    else:
        figure = _image_page(frames, grid, layout)
    if title:
        figure.suptitle(": ".join(title), parse_math=False)
    return figure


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
    return float(max(2 * (upper - middle), abs(middle), peak * 2e-3))


def _curve_page(frames: dict[str, dict[str, Array]], axis: Axis, unit: str) -> Figure:
    figure = _figure(max(10, 4.5 * len(frames)), 7.5)
    panels = figure.subplots(3, len(frames), sharex=True, squeeze=False, height_ratios=(3, 3, 1.3))
    for column, (name, layers) in zip(panels.T, frames.items(), strict=True):
        _curves(column, layers, axis, unit)
        column[0].set_title(name)
    return figure


def _curves(panels: Any, layers: dict[str, Array], axis: Axis, unit: str) -> None:
    def positions(name: str) -> Array:
        if axis.positions is not None:
            return axis.positions
        return np.arange(len(layers[name])) * (axis.step or 1)

    top, middle, bottom = panels
    dots = {"marker": ".", "linestyle": "", "rasterized": True}
    dots["markersize"] = 5 if len(layers["data"]) < 300 else 2
    top.plot(positions("data"), layers["data"], color="0.55", label="data", **dots)
    top.plot(positions("data"), layers["fitted"], color="C1", linewidth=1.2, label="fitted")
    x = positions("estimate")
    middle.plot(x, layers["estimate"], color="C0", linewidth=1.2, label="estimate")
    if "low" in layers:
        band = {"alpha": 0.3, "linewidth": 0, "rasterized": True, "label": "95% interval"}
        middle.fill_between(x, layers["low"], layers["high"], color="C0", **band)
    width = _linear_width(layers["data"])
    for panel in (top, middle):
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


def _planes(name: str, layers: dict[str, Array], grid: list[Axis]) -> list[_Plane]:
    def aspect(rows: Axis, columns: Axis) -> float:
        is_known = rows.step and columns.step and rows.unit == columns.unit
        return abs((rows.step or 1) / (columns.step or 1)) if is_known else 1.0

    if len(grid) == 2:
        return [_Plane(name, layers, aspect(*grid), _norms([layers]))]
    estimate = layers["estimate"]
    peak = np.unravel_index(np.argmax(np.nan_to_num(estimate, nan=-np.inf)), estimate.shape)
    cuts = [{key: values.take(peak[i], i) for key, values in layers.items()} for i in range(3)]
    norms = _norms(cuts)
    return [
        _Plane(
            f"{name} {'zyx'[i]} = {peak[i]}".strip(), cut, aspect(*grid[:i], *grid[i + 1 :]), norms
        )
        for i, cut in enumerate(cuts)
    ]


def _image_page(frames: dict[str, dict[str, Array]], grid: list[Axis], layout: Dataset) -> Figure:
    planes = [plane for name, layers in frames.items() for plane in _planes(name, layers, grid)]
    names = [name for name in _COLOURS if name in planes[0].layers]
    shapes = [np.divide(*plane.layers["data"].shape) * plane.aspect for plane in planes]
    heights = np.clip(shapes, 0.3, 1.6)
    figure = _figure(3.9 * len(names), 3.0 * heights.sum() + 0.25 * len(planes) + 0.7)
    panels = figure.subplots(len(planes), len(names), squeeze=False, height_ratios=heights)
    unit = f" ({layout.unit})" if layout.unit else ""
    titles = {"std": f"standard deviation{unit}", "residuals": "residuals (σ)"}
    for row, plane, shape, height in zip(panels, planes, shapes, heights, strict=True):
        for panel, name in zip(row, names, strict=True):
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
    return figure


def _norms(planes: list[dict[str, Array]]) -> dict[str, Normalize]:
    """Data and estimate share a scale, so that what sharpening did can be read off."""
    shared = _norm([plane[name] for plane in planes for name in ("data", "estimate")])
    norms = {"data": shared, "estimate": shared, "residuals": Normalize(-4, 4)}
    if "std" in planes[0]:
        norms["std"] = _norm([plane["std"] for plane in planes])
    return norms


def _norm(planes: list[Array]) -> Normalize:
    finite = np.concatenate([values[np.isfinite(values)] for values in planes])
    if finite.size == 0:
        return Normalize(0, 1)
    low, high = float(np.percentile(finite, 0.1)), float(finite.max())
    width = _linear_width(finite)
    return AsinhNorm(width, low, high) if width else Normalize(low, high)
