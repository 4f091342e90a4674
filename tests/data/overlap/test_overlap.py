from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.sites import site, take_photo
from tests.ingest.fakes import photo
from uavseg.data.dataset import Footprint
from uavseg.data.overlap import matching
from uavseg.data.overlap.duplicates import find_duplicates, has_duplicate
from uavseg.data.overlap.fingerprints import decode_fingerprints, encode_fingerprint
from uavseg.data.overlap.layout import EARTH_RADIUS, Layout
from uavseg.data.synthetic import draw_scene


def fingerprints(photos):
    return decode_fingerprints(map(encode_fingerprint, photos))


def overviews(photos):
    return fingerprints(photos)["overview"]


def lay_out(photos, footprints=None):
    images = [
        SimpleNamespace(image_digest=str(at), width=rgb.shape[1], height=rgb.shape[0], footprint=footprint)
        for at, (rgb, footprint) in enumerate(zip(photos, footprints or [None] * len(photos), strict=True))
    ]
    return Layout(images, fingerprints(photos))


def share(layout, image, other):
    return (layout.outlines[image] & layout.outlines[other]).area / layout.outlines[image].area


def jpeg(rgb, quality=85):
    return cv2.imdecode(cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR)


def test_frames_of_a_plain_field_are_no_copies_however_dark_their_corners():
    y, x = np.mgrid[-240:240, -320:320]
    light = 1 - 0.25 * (x**2 + y**2) / 400**2
    crops = [
        cv2.GaussianBlur(np.random.default_rng(at).normal(130, 25, x.shape), (0, 0), 1.2) for at in range(8)
    ]
    frames = [np.dstack([(crop * light).astype(np.uint8)] * 3) for crop in crops]
    found = overviews([*frames, jpeg(frames[3])])
    assert np.corrcoef(found["thumbnail"].reshape(9, -1)).min() > 0.98
    assert [has_duplicate(found[at], found[:at]) for at in range(9)] == [False] * 8 + [True]
    assert find_duplicates("abcdefghi", found) == [(3, 8, 0)]


@pytest.mark.parametrize(("turns", "flip"), list(np.ndindex(4, 2)))
def test_a_turned_or_flipped_copy_lies_on_its_original(turns, flip):
    original = photo("original")
    marked = np.zeros(original.shape[:2])
    marked[5, 7] = 1
    copy, marked = (np.rot90(each[::-1] if flip else each, turns).copy() for each in (original, marked))
    layout = lay_out([original, copy])
    point = np.argwhere(marked)[0, ::-1] + 0.5
    np.testing.assert_allclose(~layout.poses[0] @ layout.poses[1] @ tuple(point), (7.5, 5.5), atol=0.01)


@settings(max_examples=10)
@given(st.integers(0, 1100), st.integers(0, 600))
def test_a_crop_is_found_where_it_was_cut(left, top):
    layout = lay_out([site(1)[0], site()[0], jpeg(site()[0][top : top + 200, left : left + 200])])
    np.testing.assert_allclose(~layout.poses[1] @ layout.poses[2] @ (0, 0), (left, top), atol=4)
    assert not share(layout, 2, 0)


def test_near_duplicates_are_found_and_other_photos_are_not():
    original = photo("original", 120, 160)
    copies = [
        cv2.imdecode(cv2.imencode(".jpg", original, [cv2.IMWRITE_JPEG_QUALITY, 40])[1], cv2.IMREAD_COLOR),
        cv2.resize(original, (80, 60)),
        cv2.convertScaleAbs(original, alpha=0.8, beta=10),
        original[:, ::-1].copy(),
        np.rot90(original).copy(),
        original[1:, 1:].copy(),
    ]
    blanks = [np.full((9, 9, 3), grey, np.uint8) for grey in (10, 200)]
    photos = [original, *copies, *blanks, *(photo(number) for number in range(200))]
    pairs = find_duplicates([str(at) for at in range(len(photos))], overviews(photos))
    assert {at for found in pairs for at in found[:2]} == set(range(7))


def test_chained_matches_place_photos_that_barely_overlap():
    photos = [take_photo(200 + 53 * step, 300, heading=40 * step) for step in range(7)]
    layout = lay_out([rgb for rgb, _, _ in photos])
    first = photos[0][2]
    shares = [share(layout, 0, other) for other in range(1, 7)]
    expected = [(first & outline).area / first.area for _, _, outline in photos[1:]]
    np.testing.assert_allclose(shares, expected, atol=0.04)
    assert 0 < shares[2] < 0.1


def test_a_logo_or_timestamp_matches_no_photos_of_different_ground():
    photos = [draw_scene(seed, 320, 240)[0] for seed in range(20)]
    for rgb in photos:
        for text, corner in (("DRONE 4K", (20, 45)), ("12:30:45", (170, 215))):
            cv2.putText(rgb, text, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)
    assert not matching.match_images(overviews(photos))


def test_the_pairs_that_are_verified_grow_linearly(monkeypatch):
    verified, verify = [], matching._verify
    monkeypatch.setattr(matching, "_verify", lambda *pair: verified.append(pair) or verify(*pair))
    layout = lay_out([take_photo(300 + step % 10, 300 + step // 10)[0] for step in range(80)])
    assert len(verified) <= 8 * 80
    assert min(share(layout, 0, other) for other in range(80)) > 0.85


@pytest.mark.parametrize("shape", [(1, 1), (1, 200_000), (3000, 40), (70, 70)])
def test_any_shape_has_a_fingerprint(shape):
    rgb = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    (found,) = decode_fingerprints([encode_fingerprint(rgb, np.ones(shape, bool))])
    assert abs(found["overview"]["thumbnail"].mean() - cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).mean()) < 8


@given(st.tuples(*[st.integers(-150, 150)] * 2), st.integers(0, 359), st.sampled_from([(8, 47), (180, -70)]))
def test_shared_ground_agrees_with_shapely_also_across_the_date_line(shift, angle, origin):
    own = shapely.Polygon([(0, 60), (100, 60), (100, 0), (0, 0)])
    other = shapely.affinity.translate(shapely.affinity.rotate(own, angle), *shift)
    degrees = np.degrees(1 / EARTH_RADIUS) / np.array([np.cos(np.radians(origin[1])), 1])
    corners = [
        (shapely.get_coordinates(each)[:4] * degrees + origin + 180) % 360 - 180 for each in (own, other)
    ]
    footprints = [Footprint(kind="raster", corners=each.tolist()) for each in corners]
    layout = lay_out([photo(0), photo(1)], footprints)
    assert share(layout, 0, 1) == pytest.approx((own & other).area / own.area, abs=0.01)
