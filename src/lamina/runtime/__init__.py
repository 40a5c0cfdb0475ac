"""Hardware, memory and several processes."""
