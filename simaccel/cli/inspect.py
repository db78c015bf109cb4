"""simaccel inspect"""

from __future__ import annotations

from simaccel.cli import options, terminal
from simaccel.cli.progress import progress_bar


def inspect(
    workload: options.Workload,
    dim: options.Dim = None,
    batch: options.Batch = None,
    precision: options.Precision = None,
    given: options.Input = None,
    plugin: options.Plugin = None,
    json: options.Json = False,
    csv: options.Csv = None,
) -> None:
    """List a workload's operators, MACs and bytes, or all that is unsupported in it."""
    options.require_outputs(csv, keep=[workload, *(plugin or ()), *(given or ())])
    with progress_bar() as progress:
        from simaccel.analysis.inventory import inventory
        from simaccel.api import load
        from simaccel.plugins import load_plugins
        from simaccel.program.trace import Trace

        load_plugins(plugin or ())
        progress("load", None)
        source = load(
            workload, dims=options.dimensions(dim, batch=batch), inputs=options.arrays(given), precision=precision
        )
    terminal.present(inventory(source.program if isinstance(source, Trace) else source), json, csv)
