"""Images that are stored twice, as when an exam was sent again or two exports were merged."""

import hashlib
from pathlib import Path

from lamina.core.errors import warn
from lamina.formats.dicom.frames import Frame, grouped
from lamina.formats.dicom.pixels import pictures_of
from lamina.formats.dicom.stacking import Places
from lamina.formats.dicom.store import Store


def without_copies(places: Places, folder: Path, store: Store) -> Places:
    """Each place's frames in order, less those that repeat another's timing and pixels."""
    places = [sorted(place, key=lambda f: (f.order, f.file.name)) for place in places]
    regular = len({len(place) for place in places}) == 1
    # In a time series with no timing, the blank slices are equal too. Then no slice is a copy.
    if regular and not _copies([places[len(places) // 2]], folder, store):
        return places
    copies = _copies(places, folder, store)
    kept = [[frame for frame in place if frame not in copies] for place in places]
    if not copies or (regular and len({len(place) for place in kept}) > 1):
        return places
    copy, original = next(iter(copies.items()))
    warn(
        f"{folder} holds {len(copies)} image(s) twice, such as {original.file.name} and "
        f"{copy.file.name}. Each is read once."
    )
    return kept


def _copies(places: Places, folder: Path, store: Store) -> dict[Frame, Frame]:
    """Each copy, with its original."""
    alike = [
        group
        for place in places
        for group in grouped(place, lambda frame: (frame.time, frame.contrast, frame.acquisition))
        if len(group) > 1
    ]
    digests = {
        frame: hashlib.sha256(values.tobytes()).digest()
        for frame, values, _ in pictures_of([f for group in alike for f in group], folder, store)
    }
    equal = [same for group in alike for same in grouped(group, digests.__getitem__)]
    return {copy: same[0] for same in equal for copy in same[1:]}
