import numpy as np

from lamina.report.overlay import overlay


def test_the_aspect_is_true_where_spacing_is_known():
    blank = np.zeros((10, 40), np.uint8)
    assert overlay(blank, blank, {}, spacing=(8.0, 1.0), side_px=200).size == (100, 200)
    assert overlay(blank, blank, {}, spacing=(None, 1.0), side_px=200).size == (200, 50)


def test_a_label_is_outlined_where_it_lies():
    labels = np.zeros((10, 20), np.uint8)
    labels[1:4, 2:8] = 5
    labels[6:9, 12:18] = 9
    pixels = np.array(overlay(np.zeros((10, 20)), labels, {5: (200, 0, 0)}, side_px=200))
    tinted = np.argwhere(pixels.any(axis=2))
    assert (tinted.min(0).tolist(), tinted.max(0).tolist()) == ([10, 20], [39, 79])
    assert pixels[10, 50].tolist() == [200, 0, 0]
    assert 0 < pixels[25, 50, 0] < 100
