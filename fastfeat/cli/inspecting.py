"""`fastfeat inspect` and `fastfeat info`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

import fastfeat
from fastfeat.cli.options import check_output
from fastfeat.cli.terminal import printable
from fastfeat.kernels.dispatch import kernel_set, runnable_sets
from fastfeat.parallel.threads import thread_count

if TYPE_CHECKING:
    from fastfeat.model.encoder import Encoder


def info() -> None:
    print(f"fastfeat {fastfeat.__version__}")
    print(f"instruction set: {kernel_set()} (this CPU runs {', '.join(runnable_sets())})")
    print(f"threads: {thread_count()}")


def inspect(
    file: str | None, preset: str | None, settings: dict[str, Any], plot: str | None
) -> None:
    from fastfeat.cli.inputs import model_path
    from fastfeat.model.settings import resolve
    from fastfeat.storage import read_model

    if file is None:
        if plot or not (preset or settings):
            raise click.UsageError("name a model file; or, for its settings alone, a --preset")
        _print_settings(resolve(preset or "default", settings).to_json())
        return
    if preset or settings:
        raise click.UsageError("a model file has its own settings; drop --preset and --set")
    if plot:
        check_output(plot, [file])
    kind, state = read_model(model_path(file))
    print(printable(f"{file}: {kind}"))
    if kind in ("PatchEncoder", "PatternCNN"):
        parts = [fastfeat.load(file)]
        _print_settings(state["settings"])
    else:
        model = fastfeat.Model.load(file)
        encoder, parts = model.encoder, model.encoder.parts()
        if model.head:
            counts = zip(model.classes, model.head.counts, strict=True)
            print(printable("Trained on " + ", ".join(f"{label} ({n})" for label, n in counts)))
        print(printable(f"Preset {encoder.preset}, {encoder.n_features} features"))
        print(f"It hears {listening(encoder)}\n")
        _print_settings(encoder.settings.to_json())
    if plot:
        from fastfeat.cli.plots import draw, save  # Matplotlib is slow to import

        save(draw(parts), plot)


def listening(encoder: Encoder) -> str:
    """Return an encoder's band, and the length of its segments or windows, in words."""
    window = encoder.settings.window_seconds
    parts = f"windows of {window:g}" if window else f"segments of about {encoder.segment_seconds:g}"
    return f"up to {encoder.band.fmax:,.0f} Hz at a rate of {encoder.band.rate:,} Hz, in {parts} s"


def setting_lines(settings: dict[str, Any]) -> list[tuple[str, str]]:
    """Return each setting's name and its value as --set takes it, or its value in each view."""
    views = settings.get("views", [])
    lines = [(name, _typed(value)) for name, value in settings.items() if name != "views"]
    for name in dict.fromkeys(name for view in views for name in view):
        values = [_typed(view[name]) if name in view else "-" for view in views]
        lines.append((name, values[0] if len(set(values)) == 1 else " | ".join(values)))
    return lines


def _print_settings(settings: dict[str, Any]) -> None:
    for name, value in setting_lines(settings):
        print(printable(f"{name:<22}{value}"))
    if len(settings.get("views", [])) > 1:
        print(f"{'views':<22}{len(settings['views'])}, with | between their values above")


def _typed(value: Any) -> str:
    if value is None or isinstance(value, str):
        return str(value)
    return json.dumps(value, separators=(",", ":"), default=str)
