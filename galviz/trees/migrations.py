"""Migrations of stored tree runs. The constants here describe past formats, and are frozen."""

import json

import numpy as np
import xarray as xr

from galviz.io.run import build_migrated_tree
from galviz.trees.evaluation.coverage import count_in_neighborhoods
from galviz.trees.evaluation.metrics import score_halos
from galviz.trees.nn.checkpoint import Weights, pack_weights
from galviz.trees.sampling.occupation import OnsetTable, estimate_onset

_FORMAT_1_HELD_OUT_SHARE = 0.2
_FORMAT_1_BARYON_FRACTION = 0.16
_SYNTHETIC_NAME_PREFIX = "Synthetic"
_FORMAT_1_ESTIMATES = {
    "log_stellar_mass": "mean",
    "log_stellar_mass_sigma": "sigma",
    "star_probability": "probability",
    "true_log_stellar_mass": "true",
    "counted": "counted",
}
_FORMAT_1_BASELINES = ["constant", "linear", "boosted_trees"]
_FORMAT_2_DESIGN_SETTINGS = (
    "architecture",
    "features",
    "look_ahead",
    "operator",
    "layers",
    "width",
    "ensemble",
    "environment",
)
FORMAT_3_SETTINGS = {"augment": False, "distill": False}


def migrate_format_1(stored: xr.DataTree) -> xr.DataTree:
    """Split the flat Dataset of format 1, which had only stellar mass, into parts."""
    flat = stored.to_dataset().drop_attrs(deep=False)
    property_dim = {"property": ["stellar_mass"]}

    halos = flat[[name for name in flat if flat[name].dims == ("halo",)]]
    baselines = halos[_FORMAT_1_BASELINES].to_dataarray("baseline")
    halos["baselines"] = baselines.expand_dims(property_dim)
    renames = {old: new for old, new in _FORMAT_1_ESTIMATES.items() if old in halos}
    halos = halos.assign(
        {new: halos[old].expand_dims(property_dim) for old, new in renames.items()}
    )
    halos = halos.drop_vars([*_FORMAT_1_BASELINES, *renames.keys() - {"counted"}])

    history = flat[["train_loss", "watch_loss"]].rename(split="fold")
    history["importance"] = flat["importance"].expand_dims(fold=flat.sizes["split"])

    names = [str(name) for name in flat if flat[name].dims == ("tree_halo",)]
    tree = flat[names].rename({name: name.removeprefix("tree_") for name in [*names, "tree_halo"]})
    log_true = xr.apply_ufunc(np.log10, tree["stellar_mass"].where(tree["stellar_mass"] > 0))
    tree["log_true"] = log_true.expand_dims(property_dim)
    tree["log_predicted"] = tree["log_predicted"].expand_dims(property_dim)
    tree.attrs = {
        name: stored.attrs[f"tree_{name}"] for name in ("hidden_halos", "hidden_branches")
    }

    layout = json.loads(flat["weights"].attrs["layout"])
    weights = pack_weights(_unflatten_weights(vector, layout) for vector in flat["weights"].values)
    settings = json.loads(stored.attrs["settings"]) | {"environment": False, "properties": []}
    design = {name: settings[name] for name in _FORMAT_2_DESIGN_SETTINGS}
    design |= {"inherits": True, "yardstick": None}
    parts = {
        "/": flat[["importance"]],
        "held_out": halos,
        "history": history.expand_dims(property_dim, axis=-1),
        "weights": weights.assign_attrs(design=json.dumps(design)),
        "tree": tree,
        "coverage": _estimate_held_out_coverage(flat).to_dataset(name="near"),
    }

    metrics = json.loads(stored.attrs["metrics"]) | {"network_share": float(weights["kept"].mean())}
    means = halos.isel(property=0).drop_vars("probability", errors="ignore")
    for name, scores in score_halos(means)["baselines"].items():
        metrics["baselines"][name]["lead"] = scores["lead"]
    record = json.loads(stored.attrs["input"]) | {
        "properties": {"stellar_mass": "Msun"},
        "held_out_share": 1.0 if settings["folds"] > 1 else _FORMAT_1_HELD_OUT_SHARE,
        "volume": None,
    }
    return build_migrated_tree(stored, parts, settings=settings, metrics=metrics, input=record)


def migrate_format_2(stored: xr.DataTree) -> xr.DataTree:
    """Add the feature exponents, the onset model and, if it is absent, ``synthetic``."""
    data = stored.copy()
    design = json.loads(stored["weights"].attrs["design"])
    design["feature_exponents"] = [0] * len(design["features"])
    data["weights"].attrs["design"] = json.dumps(design)
    record = json.loads(stored.attrs["input"])
    record.setdefault("synthetic", record["name"].startswith(_SYNTHETIC_NAME_PREFIX))
    data.attrs["input"] = json.dumps(record | {"onset": _estimate_held_out_onset(stored)})
    return data


def migrate_format_3(stored: xr.DataTree) -> xr.DataTree:
    """Record that training had no augmentation or distillation."""
    data = stored.copy()
    settings = json.loads(stored.attrs["settings"])
    data.attrs["settings"] = json.dumps(settings | FORMAT_3_SETTINGS)
    return data


def _estimate_held_out_onset(stored: xr.DataTree) -> OnsetTable | None:
    """Estimate the onset from the held-out leaves, since the training halos were not stored."""
    record = json.loads(stored.attrs["input"])
    if "star_probability" in record["outputs"] or not {"draws", "held_out"} <= set(stored.children):
        return None
    # `seen` is set if the sampler was trained on starless halos, unless fine-tuning inherited it.
    if stored["draws"].to_dataset()["steps.0.seen"][:, 0].any() and "started_from" not in record:
        return None
    halos = stored["held_out"].to_dataset().isel(property=0)
    is_first = (halos["true"].notnull() & ~halos["has_progenitor"]).values
    if not is_first.any():
        return None
    mass, redshift = (halos[name].values[is_first] for name in ("mass", "redshift"))
    return estimate_onset(np.log10(mass), redshift)


def _unflatten_weights(vector: np.ndarray, layout: dict[str, list[int]]) -> Weights:
    """Split a weight vector of format 1 into the state dict of format 2."""
    offsets = np.cumsum([np.prod(shape, dtype=int) for shape in layout.values()])
    weights = {
        name: values.reshape(layout[name])
        for name, values in zip(layout, np.split(vector, offsets)[:-1], strict=True)
    }
    weights["kept"], weights["widening"] = weights.pop("calibration").reshape(2, 1, 1)
    weights["coefficients"], weights["scatter"] = weights.pop("trend"), weights["scatter"][None]
    for name in ("extent", "knots", "coefficients", "scatter"):
        weights[f"trend.{name}"] = weights.pop(name)[None]
    return {
        key.replace(".rate.", ".inheritance.rate.").replace(".history.", ".inheritance.output."): x
        for key, x in weights.items()
    }


def _estimate_held_out_coverage(flat: xr.Dataset) -> xr.DataArray:
    """Estimate the coverage from the held-out halos. With one fold, each has weight 4."""
    mass, stellar_mass = flat["mass"].values, 10 ** flat["true_log_stellar_mass"].values
    is_counted = flat["counted"].values if "star_probability" in flat else stellar_mass > 0
    # Histories were not stored, but a stellar mass above the baryon mass implies stripping.
    is_stripped = stellar_mass > _FORMAT_1_BARYON_FRACTION * mass
    weights = np.where(is_stripped, 0, 4.0 if flat.sizes["split"] == 1 else 1.0)
    coordinates = {
        "log_mass": np.log10(mass[is_counted]),
        "time": -np.log1p(flat["redshift"].values[is_counted]),
    }
    return count_in_neighborhoods(coordinates, weights[is_counted])
