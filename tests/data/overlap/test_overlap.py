import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from tests.data.sites import HEIGHT, WIDTH, take_photo
from tests.ingest.fakes import photo
from uavseg.data.dataset import Footprint
from uavseg.data.overlap import matching
from uavseg.data.overlap.duplicates import find_duplicates
from uavseg.data.overlap.fingerprints import decode_fingerprints, encode_fingerprint
from uavseg.data.overlap.ground import Ground
from uavseg.data.overlap.layouts import EARTH_RADIUS
from uavseg.data.synthetic import draw_scene


def fingerprints(photos):
    return decode_fingerprints(map(encode_fingerprint, photos))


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
    pairs = find_duplicates([str(at) for at in range(len(photos))], fingerprints(photos))
    assert {at for found in pairs for at in found} == set(range(7))


def test_chained_matches_place_photos_that_barely_overlap():
    photos = [take_photo(200 + 53 * step, 300, heading=40 * step) for step in range(7)]
    ground = Ground(fingerprints(rgb for rgb, _, _ in photos), [(WIDTH, HEIGHT)] * 7, [None] * 7)
    first = photos[0][2]
    shares = [ground.shared(0, np.arange(7) == other) for other in range(1, 7)]
    expected = [(first & outline).area / first.area for _, _, outline in photos[1:]]
    np.testing.assert_allclose(shares, expected, atol=0.04)
    assert 0 < shares[2] < 0.1


def test_a_logo_or_timestamp_matches_no_photos_of_different_ground():
    photos = [draw_scene(seed, 320, 240)[0] for seed in range(20)]
    for rgb in photos:
        for text, corner in (("DRONE 4K", (20, 45)), ("12:30:45", (170, 215))):
            cv2.putText(rgb, text, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)
    assert not matching.match_images(fingerprints(photos))


def test_the_pairs_that_are_verified_grow_linearly(monkeypatch):
    verified, verify = [], matching._verify
    monkeypatch.setattr(matching, "_verify", lambda *pair: verified.append(pair) or verify(*pair))
    hovering = fingerprints(take_photo(300 + step % 10, 300 + step // 10)[0] for step in range(80))
    ground = Ground(hovering, [(WIDTH, HEIGHT)] * 80, [None] * 80)
    assert len(verified) <= 8 * 80
    assert len(ground.neighbours(0, np.ones(80, bool)).images) == 79


@pytest.mark.parametrize("shape", [(1, 1), (1, 200_000), (3000, 40), (70, 70)])
def test_any_shape_has_a_fingerprint(shape):
    rgb = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    (found,) = decode_fingerprints([encode_fingerprint(rgb, np.ones(shape, bool))])
    assert abs(found["thumbnail"].mean() - cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).mean()) < 8


@given(st.tuples(*[st.integers(-150, 150)] * 2), st.integers(0, 359), st.sampled_from([(8, 47), (180, -70)]))
def test_shared_ground_agrees_with_shapely_also_across_the_date_line(shift, angle, origin):
    own = shapely.Polygon([(0, 60), (100, 60), (100, 0), (0, 0)])
    other = shapely.affinity.translate(shapely.affinity.rotate(own, angle), *shift)
    degrees = np.degrees(1 / EARTH_RADIUS) / np.array([np.cos(np.radians(origin[1])), 1])
    corners = [
        (shapely.get_coordinates(each)[:4] * degrees + origin + 180) % 360 - 180 for each in (own, other)
    ]
    footprints = [Footprint(kind="raster", corners=each.tolist()) for each in corners]
    ground = Ground(fingerprints([photo(0), photo(1)]), [(1000, 600)] * 2, footprints)
    among = np.array([False, True])
    assert ground.shared(0, among) == pytest.approx((own & other).area / own.area, abs=0.04)
    if not 3 < (distance := own.distance(other)) < 5:  # The buffer is 3.2 m, and more at corners.
        assert (ground.neighbours(0, among) is not None) == (distance <= 3)
