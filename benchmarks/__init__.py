"""Speed and memory, as ratios within one run. Run each as `python -m benchmarks.NAME`."""
