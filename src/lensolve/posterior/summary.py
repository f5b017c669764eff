"""A record, put into words."""

from math import prod
from typing import Any

Record = dict[str, Any]
DETAILED = 8  # frames of a batch whose own records are kept


def summarise(record: Record) -> str:
    if "batch" in record:
        return _batch(record["batch"])
    own = record.get("observations", [])
    lines = [line for one in own for line in (*_placing(one, len(own)), *_lines(one, _OWN))]
    lines += _lines(record, _SHARED if own else _OWN + _SHARED)
    problems = record.get("fit", {}).get("problems", [])
    return "\n".join(lines + [f"{'Poor fit':12}{problem}" for problem in problems])


def _lines(record: Record, kinds: tuple[tuple[str, str, Any], ...]) -> list[str]:
    return [f"{title:12}{tell(record)}" for key, title, tell in kinds if key in record]


def _placing(observation: Record, count: int) -> list[str]:
    parts = [
        f"{name} {_text(observation[name])}" + " (estimated)" * (name in observation["estimated"])
        for name in ("shift", "exposure", "background")
    ]
    is_plain = count == 1 and (observation["exposure"], observation["background"]) == (1, 0)
    return [] if is_plain else [f"Observation {observation['number']}: {', '.join(parts)}"]


def _batch(batch: Record) -> str:
    """Of frames or tiles that were solved, or of frames that were only inspected."""
    shown, frames = batch["first"], prod(batch["frames"])
    whole = _shape(batch["shape"]) + (f", {frames} frames" if batch["frames"] else "")
    unseen = frames - len(shown) - sum(batch["errors"].values())
    if "statuses" in batch:
        whole += f", in {batch['tiles']} tiles: " if batch["tiles"] else ": "
        whole += ", ".join(f"{count} {status}" for status, count in batch["statuses"].items())
        shown, kind = shown[:1] if unseen > 0 else shown, "tile" if batch["tiles"] else "frame"
        titles = [f"Solved {kind} {number + 1}" for number in range(len(shown))]
    else:
        whole += f", of which {unseen} are not shown" if unseen else ""
        titles = [f"Frame at {', '.join(map(str, first['frame']))}" for first in shown]
    lines = [f"{'Whole':12}{whole}"]
    lines += [f"{'Failed':12}{count}: {error}" for error, count in batch["errors"].items()][:9]
    for title, first in zip(titles, shown, strict=True):
        lines += ["", title, summarise(first)]
    return "\n".join(lines)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value + 0.0:.4g}"
    if isinstance(value, list):
        return f"({', '.join(map(_text, value))})"
    if isinstance(value, dict):
        if "min" in value:
            return f"{value['min']:.4g} to {value['max']:.4g}"
        return f"array of {_shape(value['shape'])}"
    return str(value)


def _shape(shape: list[int]) -> str:
    return " x ".join(map(str, shape))


def _named(description: Record, key: str) -> str:
    given = (f"{k} {_text(v)}" for k, v in description.items() if k != key and v is not None)
    return ", ".join([description[key], *given])


def _data(record: Record) -> str:
    data = record["data"]
    parts = [_shape(data["shape"])]
    if data["masked"]:
        parts.append(f"{data['masked']} samples left out")
    if data.get("rejected"):
        parts.append(f"of which {data['rejected']} are defects that no scene could give")
    if data["saturated"]:
        parts.append(f"{data['saturated']} saturated at {data['saturation']:.6g}")
    return ", ".join(parts)


def _psf(record: Record) -> str:
    psf = record["psf"]
    if (estimate := psf.get("estimate")) and estimate["kind"] != "near":
        return f"{_shape(psf['trimmed_shape'])}, {describe_estimate(estimate)}"
    parts = [
        _shape(psf["shape"]),
        f"sum {psf['sum']:.6g}, scaled to 1",
        f"origin {_text(psf['origin'])}",
        f"core offset from its centre {_text(psf['core_offset'])}",
        f"pedestal {psf['pedestal']:.4g} removed" if psf["pedestal"] else "no pedestal",
    ]
    if psf["negative_share"]:
        kept = "kept" if psf["negative_lobes_kept"] else "removed as noise"
        parts.append(f"negative values ({psf['negative_share']:.2%}) {kept}")
    if psf["denoised"]:
        parts.append("noisy outskirts smoothed")
    if psf.get("unwrapped"):
        parts.append("put together from its corners")
    if factor := psf.get("oversampling"):
        parts.append(f"resampled by {_text(list(factor))} to the data's step")
    if count := psf.get("known_at"):
        parts.append(f"varying between {count} positions")
    return ", ".join(parts) + (f"\n{'':12}{describe_estimate(estimate)}" if estimate else "")


def describe_estimate(estimate: Record) -> str:
    """How a PSF was found from the data."""
    kinds = {"near": "refined", "blind": "a trail", "none": "no blur", "stars": "an average"}
    parts = [kinds.get(estimate["kind"]) or estimate["kind"]]
    parts += [f"{k} {v['value']:.4g} ± {v['std']:.2g}" for k, v in estimate["parameters"].items()]
    basis = f"from {estimate['from']}" if estimate["determined"] else "NOT determined by the data"
    return f"{', '.join(parts)} ({basis})"


def _noise(record: Record) -> str:
    law = {k: v for k, v in record["noise"].items() if k not in ("colour", "growth")}
    colour = record["noise"].get("colour")
    falling = f", correlated, with its knee at {colour['knee']:.2g} a sample" if colour else ""
    return f"{_named(law, 'law')}{falling} ({record['chosen']['noise']})"


def _prior(record: Record) -> str:
    if record["prior"] is None:
        return "none: maximum likelihood"
    return f"{_named(record['prior'], 'name')} ({record['chosen']['prior']})"


def _scene(record: Record) -> str:
    scene = record["scene"]
    low, high = scene["bounds"]
    limits = [
        f"{word} {_text(b)}" for word, b in (("at least", low), ("at most", high)) if b is not None
    ]
    maps = [
        f"{k} {_text(scene[k])}"
        for k, idle in (("background", 0), ("exposure", 1))
        if scene[k] != idle
    ]
    return ", ".join([f"{scene['boundary']} boundary", *(limits or ["no bounds"]), *maps])


def _grid(record: Record) -> str:
    step = record["oversample"]
    return f"{_shape(step)} samples to each of the data's" if prod(step) > 1 else "that of the data"


def _sources(record: Record) -> str:
    found = record["sources"]
    points, resolved = found["points"], found["resolved"]
    parts = [f"{points or 'no'} point{'s' * (points != 1)}"]
    if resolved:
        parts[0] += f", and {resolved} just resolved (kept in the extended light)"
    if found["psf_corrected"]:
        growth = found["psf_growth"]
        width = f", its core {abs(growth):.1%} {'wider' if growth > 0 else 'narrower'}"
        parts.append("PSF corrected" + width * (abs(growth) >= 5e-4))
    if found["psf_error"] >= 5e-4:
        parts.append(f"a PSF error of up to {found['psf_error']:.1%} allowed for")
    return "; ".join(parts)


def _solve(record: Record) -> str:
    solve = record["solve"]
    state = "converged" if solve["converged"] else "NOT converged"
    return f"{state} in {solve['iterations']} iterations"


def _fit(record: Record) -> str:
    fit = record["fit"]
    parts = [f"chi-square {fit['chi_square']:.3g} per sample"]
    if "neighbour_correlation" in fit:
        parts.append(f"neighbour correlation {fit['neighbour_correlation']:.2f}")
    if not fit["problems"]:
        parts.append("residuals look like the noise")
    if flux := fit.get("flux"):
        parts[-1] += (
            f"\n{'Flux':12}{flux['data']:.6g} in the data, {flux['estimate']:.6g} in the estimate"
        )
    return ", ".join(parts)


def _errors(record: Record) -> str:
    how = record["uncertainty"]
    draws = f" ({how['draws']}), to {how['precision']:.1%}" if how["draws"] else ""
    return f"{how['posterior']}; by {how['method']}{draws}"


_OWN = (
    ("data", "Data", _data),
    ("psf", "PSF", _psf),
    ("noise", "Noise", _noise),
)
_SHARED = (
    ("oversample", "Grid", _grid),
    ("prior", "Prior", _prior),
    ("scene", "Scene", _scene),
    ("sources", "Sources", _sources),
    ("solve", "Solve", _solve),
    ("fit", "Fit", _fit),
    ("uncertainty", "Error bars", _errors),
)
