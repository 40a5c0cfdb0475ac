"""A retina model's first and last boundaries against a Heidelberg device's own ILM and BM lines."""

import argparse
from pathlib import Path

import numpy as np

from lamina import load_model, read_scan
from lamina.cli.terminal import table
from lamina.core.layers import boundaries
from lamina.formats.heidelberg import read_device_lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("scan", type=Path, help="a .vol file")
    arguments = parser.parse_args()
    model, scan = load_model(arguments.model), read_scan(arguments.scan)
    description = model.info.description
    found = boundaries(model.predict(scan).slices, description.layers, description.background)
    lines, row_um = read_device_lines(arguments.scan), 1000 * scan.geometry.slices_spacing_mm[1]
    rows = []
    for name, ours in (("ILM", found[0]), ("BM", found[-1])):
        error_um = (ours - lines[name]) * row_um
        drawn, error_um = np.isfinite(lines[name]).sum(), error_um[np.isfinite(error_um)]
        figures = np.abs(error_um).mean(), error_um.mean(), np.abs(error_um).max()
        rows.append((name, f"{len(error_um)} of {drawn}", *(f"{f:.1f}" for f in figures)))
    table(["Line", "Columns", "Mean absolute µm", "Mean, + is deeper", "Largest"], rows)


if __name__ == "__main__":
    main()
