"""Small scans, and a hand for the page's mouse and keys."""

import numpy as np

UNDRAWN = 255
SHAPE = (40, 32, 5)  # across, down, slices


def picture(*boxes, rest=UNDRAWN):
    """A slice [row, column] of `rest`, with each box of (value, top, left, bottom, right) on it."""
    labels = np.full(SHAPE[1::-1], rest)
    for value, top, left, bottom, right in boxes:
        labels[top:bottom, left:right] = value
    return labels


def settle(page):
    """Wait until all is saved and the slices are on the screen."""
    page.wait_for_selector(
        "body:has(#saved[data-state=saved]) #viewer[aria-busy=false] "
        "#panes:not(.working, :has(.stale:not([hidden])))"
    )


def open_case(page, name):
    page.locator("#list .name").get_by_text(name, exact=True).click()
    page.wait_for_selector(f"#name:text-is('{name}')")
    settle(page)


def go_to(page, index, slider="slice"):
    page.locator(f"#{slider}").fill(str(index))
    page.locator(f"#{slider}").blur()
    settle(page)


def tool(page, name, structure=None, size=None):
    page.click(f"#tools [value={name}]")
    if structure is not None:
        page.keyboard.press(str(structure))
    if size:
        page.locator("#size").fill(str(size))
        page.locator("#size").blur()


def drawn(page, reader, index=2, shape=SHAPE, **place):
    """A slice [row, column] of the open case, as the server has it."""
    settle(page)
    place = {"case": page.inner_text("#name"), "slice": index, "preview": True} | place
    return reader.look(**place)["drawn"].reshape(shape[1::-1])


class Hand:
    """Points at [column, row] of a slice of square pixels that is shown whole in a pane."""

    def __init__(self, page, size=SHAPE[:2], pane="prediction"):
        self.page = page
        page.uncheck("#closeup")
        box = page.locator(f"#{pane}").bounding_box()
        room = np.array([box["width"], box["height"]])
        self.scale = min(room / size)
        self.corner = [box["x"], box["y"]] + (room - np.multiply(size, self.scale)) / 2

    def at(self, point):
        return (self.corner + np.multiply(point, self.scale)).tolist()

    def click(self, *points, button="left"):
        for point in points:
            self.page.mouse.click(*self.at(point), button=button)

    def drag(self, first, *points, button="left"):
        self.page.mouse.move(*self.at(first))
        self.page.mouse.down(button=button)
        for point in points:
            self.page.mouse.move(*self.at(point))
        self.page.mouse.up(button=button)

    def rectangle(self, top, left, bottom, right):
        """With the polygon tool."""
        self.click((left, top), (right, top), (right, bottom), (left, bottom), (left, top))
