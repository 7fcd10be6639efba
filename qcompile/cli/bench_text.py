"""The tables that `qcompile bench` prints, made from the report that `--json` would print."""

from typing import Any

from qcompile._support.tables import table
from qcompile.cli.numbers import decimal

_TIMES = {"seconds": "run", "gradient_seconds": "gradient"}


def as_text(report: dict[str, Any]) -> str:
    texts = [_modes(report["modes"])]
    if "passes" in report:
        texts.append(_gains(report["modes"], report["largest_difference"]))
        texts.append(_passes(report["passes"], report["modes"]["fused+skip"]))
    return "\n\n".join([*texts, _sweeps(report["profile"])])


def _modes(modes: dict[str, Any]) -> str:
    columns = list(modes.values())
    rows = [("", *modes)]
    rows += [
        (name, *(each[name] for each in columns)) for name in ("gates", "operations", "sweeps", "kernels")
    ]
    rows.append(("compile (ms)", *(decimal(each["compile_seconds"] * 1e3, 1) for each in columns)))
    for key, name in _TIMES.items():
        if key in columns[0]:
            rows.append((f"{name} (ms)", *(decimal(each[key] * 1e3, 3) for each in columns)))
    return table(rows)


def _ratio(slow: dict[str, Any], fast: dict[str, Any], key: str) -> str:
    return f"{decimal(slow[key] / fast[key], 2)}x"


def _gains(modes: dict[str, Any], difference: float) -> str:
    """Each gain compares two programs that differ in that one respect."""

    def gain(slow: str, fast: str, key: str = "seconds") -> str:
        return _ratio(modes[slow], modes[fast], key)

    lines = [
        f"speed-up from fusion: {gain('unfused', 'fused')} alone, "
        f"{gain('unfused+skip', 'fused+skip')} when empty tiles are skipped",
        f"speed-up from skipping empty tiles: {gain('unfused', 'unfused+skip')} alone, "
        f"{gain('fused', 'fused+skip')} when gates are fused",
        f"speed-up from both: {gain('unfused', 'fused+skip')}",
    ]
    if "gradient_seconds" in modes["fused"]:
        lines.append(
            f"speed-up of the gradient: {gain('unfused', 'fused', 'gradient_seconds')} from fusion alone, "
            f"{gain('unfused', 'fused+skip', 'gradient_seconds')} from both"
        )
    return "\n".join([*lines, f"largest difference: {difference:.1e}"])


def _passes(passes: dict[str, Any], default: dict[str, Any]) -> str:
    keys = [key for key in _TIMES if key in default]
    rows = [("without the pass", "operations", "sweeps", *(f"{_TIMES[key]} time" for key in keys))]
    notes = {
        "none": "These passes change nothing here",
        "needed for memory": "The state does not fit without",
    }
    for name, figures in passes.items():
        if figures["effect"] == "measured":
            rows.append(
                (
                    name,
                    figures["operations"],
                    figures["sweeps"],
                    *(_ratio(figures, default, key) for key in keys),
                )
            )
    lines = [table(rows)] if len(rows) > 1 else []
    for effect, note in notes.items():
        if names := [name for name, figures in passes.items() if figures["effect"] == effect]:
            lines.append(f"{note}: {', '.join(names)}")
    return "\n".join(lines)


def _sweeps(profile: dict[str, Any] | None) -> str:
    if profile is None:
        return "Sweeps are timed only on the CPU, and not where each history of outcomes runs its own."
    most_flops, most_bandwidth, threads = (
        profile["flops_ceiling"],
        profile["bandwidth_ceiling"],
        profile["threads"],
    )
    rows: list[tuple[object, ...]] = [
        ("sweep", "operations", "kernels", "MiB", "time (ms)", "GFLOP/s", "of ceiling", "GB/s", "of ceiling")
    ]
    for number, sweep in enumerate(profile["sweeps"], 1):
        flops, bandwidth = sweep["flops"] / sweep["seconds"], sweep["bytes"] / sweep["seconds"]
        rows.append(
            (
                *(number, sweep["operations"], sweep["kernels"], f"{sweep['bytes'] / 2**20:.4g}"),
                decimal(sweep["seconds"] * 1e3, 3),
                *(decimal(flops / 1e9, 1), _percent(flops / most_flops)),
                *(decimal(bandwidth / 1e9, 1), _percent(bandwidth / most_bandwidth)),
            )
        )
    return (
        f"{table(rows) if profile['sweeps'] else 'There are no sweeps.'}\n\n"
        f"outside the sweeps: {decimal(profile['other_seconds'] * 1e3, 3)} ms\n"
        f"ceilings on {threads} thread{'s' if threads > 1 else ''}: "
        f"{most_flops / 1e9:.1f} GFLOP/s, {most_bandwidth / 1e9:.1f} GB/s"
    )


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"
