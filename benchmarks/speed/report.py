"""The benchmarks' results as tables, with each target beside its figure, and as a plot."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.markers import markdown

_PEERS = "LitServe", "BentoML"
_ROWS = [("demur", "fused"), *((peer, engine) for engine in ("torch", "fused") for peer in _PEERS)]
_CONNECTIONS = 1, 16, 128


def tables(results: dict) -> dict[str, str]:
    """Return Markdown, by the name of its place in `docs/performance.md`."""
    engines, worker = results["engines"], results["worker"]
    by_way = [
        [way, *(f"{one['milliseconds'][way]:.2f}" for one in engines.values())]
        for way in engines["1"]["milliseconds"]
    ]
    rates = [f"{one['gflops']:.0f} of {one['peak']:.0f}" for one in engines.values()]
    by_server = [
        [server, engine, *(_cell(_best(results, [server], engine, n)) for n in _CONNECTIONS)]
        for server, engine in _ROWS
    ]
    by_draws = [
        [draws, f"{one['error']:.4f}", f"{one['milliseconds']:.2f}"]
        for draws, one in results["draws"].items()
    ]
    by_input = [[name, f"{s:.3g}", f"{mb:.3g}"] for name, (s, mb) in results["scaling"].items()]
    served, memory = zip(*worker["memory"], strict=True)
    return {
        "machine": results["machine"],
        "targets": markdown(["Target", "Measured", "Met"], _targets(results)),
        "engines": markdown(
            ["Milliseconds a stay", *(f"Batch {size}" for size in engines)],
            [*by_way, ["Fused, GFLOP/s of the core's peak", *rates]],
        ),
        "serving": markdown(["Server", "Engine", "1 connection", "16", "128"], by_server),
        "memory": markdown(
            ["Requests served", *(f"{count:,}" for count in served)],
            [["Resident MB", *(f"{mb:.0f}" for mb in memory)]],
        ),
        "scaling": markdown(["Input", "Seconds", "MB"], by_input),
        "draws": markdown(["T", "Error of the probability", "Milliseconds a stay"], by_draws),
    }


def plot(results: dict, path: Path) -> None:
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    engines, servers, draws = figure.subplots(1, 3)
    times = dict(list(results["engines"]["32"]["milliseconds"].items())[:-1])
    rates = {f"{s}, {e}": _best(results, [s], e, 128)["rate"] for s, e in _ROWS}
    for axes, values, label, style in (
        (engines, times, "Milliseconds a stay, batch 32", " %.2f"),
        (servers, rates, "Requests a second, 128 connections", " %.0f"),
    ):
        colours = ["#0072b2"] + ["#999"] * (len(values) - 1)
        axes.bar_label(axes.barh(list(values), list(values.values()), color=colours), fmt=style)
        axes.set(xlabel=label, xlim=(0, 1.25 * max(values.values())))
        axes.invert_yaxis()
    points = [(one["milliseconds"], one["error"]) for one in results["draws"].values()]
    draws.plot(*zip(*points, strict=True), "o-", color="#0072b2")
    for count, point in zip(results["draws"], points, strict=True):
        draws.annotate(f"T = {count}", point, xytext=(6, 3), textcoords="offset points")
    draws.set(xlabel="Milliseconds a stay", ylabel="Error of the probability", ylim=0)
    draws.set_xlim(0, 1.35 * points[-1][0])
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "demur"}):
        figure.savefig(path, metadata={"Date": None})


def _best(results: dict, servers: list[str], engine: str, connections: int) -> dict:
    """Pick the fastest run among all the setups that failed no request."""
    runs = [
        run
        for run in results["serving"]
        if run["server"] in servers and (run["engine"], run["connections"]) == (engine, connections)
    ]
    return max(runs, key=lambda run: (not run["errors"], run["rate"]))


def _cell(run: dict) -> str:
    return f"{run['rate']:.0f} ({run['p99']:.0f} ms{', with errors' * bool(run['errors'])})"


def _targets(results: dict) -> list[list[str]]:
    rows = []

    def add(target: str, style: str, values: list[float], met: list[bool]) -> None:
        verdicts = ["yes" if one else "**no**" for one in met]
        verdict = verdicts[0] if len(set(met)) == 1 else ", ".join(verdicts)
        rows.append([target, ", ".join(style.format(value) for value in values), verdict])

    times = [one["milliseconds"] for one in results["engines"].values()]
    leads = [min(one["ONNX Runtime"], one["nn.LSTM"]) / one["Fused"] for one in times]
    target = "2 × the better of ONNX Runtime and `nn.LSTM`, at batch 1 and 32"
    add(target, "{:.1f} ×", leads, [lead >= 2 for lead in leads])
    shares = [one["gflops"] / one["peak"] for one in results["engines"].values()]
    add("60% of the core's peak, likewise", "{:.0%}", shares, [share >= 0.6 for share in shares])

    useful = [share * results["engines"]["1"]["kept"] for share in shares]
    target = "The same, without the dropped rows' zeros"
    add(target, "{:.0%}", useful, [one >= 0.6 for one in useful])

    ours = [_best(results, ["demur"], "fused", n) for n in _CONNECTIONS]
    for engine, factor, target in (
        ("torch", 3, "3 × the better peer on the torch engine, at 1, 16 and 128 connections"),
        ("fused", 1, "Ahead of both peers on the fused engine, likewise"),
    ):
        pairs = [(one, _best(results, _PEERS, engine, one["connections"])) for one in ours]
        leads = [one["rate"] / peer["rate"] for one, peer in pairs]
        add(target, "{:.2f} ×", leads, [lead >= factor for lead in leads])
        if engine == "torch":
            tails = [one["p99"] / peer["p99"] for one, peer in pairs]
            add("A lower p99 than that peer's", "{:.2f} ×", tails, [tail < 1 for tail in tails])

    worker = results["worker"]
    added, most = worker["request"] - worker["engine"], max(mb for _, mb in worker["memory"])
    add(
        "A lone request adds under 1.5 ms to the engine's time", "{:.1f} ms", [added], [added < 1.5]
    )
    add("One worker stays under 600 MB", "{:.0f} MB", [most], [most < 600])
    (_, early), *_, (_, late) = worker["memory"]
    target = "It levels off: under 2% more after four times the requests"
    add(target, "{:+.1%}", [late / early - 1], [late < 1.02 * early])
    usual, dense, denser, few, many = results["scaling"].values()
    for at, what in enumerate(("Time", "Memory")):
        growth = [
            after[at] / before[at]
            for before, after in ((usual, dense), (dense, denser), (few, many))
        ]
        target = f"{what} grows at most tenfold: to 10 × the density, to 100 ×, to 40,000 stays"
        add(target, "{:.1f} ×", growth, [one <= 10 for one in growth])
    return rows
