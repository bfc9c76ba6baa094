"""Draw the models' speed-ups as bars, with a colour for each kind."""

from collections.abc import Sequence


def draw(rows: Sequence[tuple[str, str, float]], path: str) -> None:
    """Each row is a kind, a model and its speed-up."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "opdock", "font.size": 9})
    figure = Figure(figsize=(8, 0.9 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for kind in dict.fromkeys(row[0] for row in rows):
        ratios = {place: row[2] for place, row in enumerate(rows) if row[0] == kind}
        # From 1 on a logarithmic axis, a loss is as long as the same win.
        bars = axes.barh([*ratios], [x - 1 for x in ratios.values()], 0.7, left=1, label=kind)
        axes.bar_label(bars, [f"{x:.2f}x" for x in ratios.values()], padding=4)
    axes.set_yticks(range(len(rows)), [row[1] for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xscale("log")
    axes.set_xticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
    axes.minorticks_off()
    axes.set_xlim(min(row[2] for row in rows) / 1.3, max(row[2] for row in rows) * 1.3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("ONNX Runtime's time over opdock's, on one thread")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(path, metadata={"Date": None})
