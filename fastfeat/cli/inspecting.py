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
    from fastfeat.audio.listener import Listener


def info() -> None:
    print(f"fastfeat {fastfeat.__version__}")
    print(f"instruction set: {kernel_set()} (this CPU runs {', '.join(runnable_sets())})")
    print(f"threads: {thread_count()}")


def inspect(
    file: str | None, preset: str | None, settings: dict[str, Any], plot: str | None
) -> None:
    from fastfeat.cli.inputs import model_file
    from fastfeat.model.settings import resolve, storable

    if file is None:
        if plot or not (preset or settings):
            raise click.UsageError("name a model file; or, for its settings alone, a --preset")
        _print_settings(resolve(preset or "default", settings))
        return
    if preset or settings:
        raise click.UsageError("a model file has its own settings; drop --preset and --set")
    if plot:
        check_output(plot, [file])
    kind, model = model_file(file)
    print(printable(f"{file}: {kind}"))
    if kind == "AudioClassifier":
        counts = zip(model.classes, model.class_counts, strict=True)
        print(printable("Trained on " + ", ".join(f"{label} ({n})" for label, n in counts)))
    pipeline = getattr(model, "pipeline", None)
    if pipeline:
        print(printable(f"Preset {model.preset}, {pipeline.n_features} features"))
        print(f"It hears {listening(pipeline.listener)}\n")
    _print_settings(storable(pipeline.settings) if pipeline else model.to_state()["settings"])
    if plot:
        from fastfeat.cli.plots import draw, save  # Matplotlib is slow to import

        save(draw(pipeline.features.parts() if pipeline else [model]), plot)


def listening(listener: Listener) -> str:
    """Return a listener's band and segment length in words."""
    return (
        f"up to {listener.band.fmax:,.0f} Hz at a rate of {listener.band.rate:,} Hz, "
        f"in segments of about {listener.segment_seconds:g} s"
    )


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
