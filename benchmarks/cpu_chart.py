"""Draw the models' speed-ups, with the share of peak arithmetic beside each."""

from collections.abc import Mapping, Sequence


def draw(rows: Sequence[Mapping[str, str]], path: str) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "opdock", "font.size": 9})
    figure = Figure(figsize=(8, 0.9 + 0.26 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ratios = [float(row["Speed-up"].rstrip("x")) for row in rows]
    colours = ["#3b6ea5" if ratio >= 1 else "#c8553d" for ratio in ratios]
    bars = axes.barh(range(len(rows)), ratios, 0.7, color=colours)
    notes = [
        f"{row['Speed-up']}" + f", {row['Of peak']} of peak" * bool(row["Of peak"]) for row in rows
    ]
    axes.bar_label(bars, notes, padding=4)
    names = [f"{row['Model']}, {row['Input']}, {row['Threads']}" for row in rows]
    axes.set_yticks(range(len(rows)), names)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlim(0, max(ratios) * 1.4)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("ONNX Runtime's time over opdock's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
