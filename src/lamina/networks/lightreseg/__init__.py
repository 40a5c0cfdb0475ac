"""LightReSeg and its attention."""
