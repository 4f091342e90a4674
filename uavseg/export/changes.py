"""What can be changed in a model without training: its classes' names and colours, and its resolution."""

import math
from collections.abc import Mapping

from uavseg.classes import Colour, is_void_name, name_key
from uavseg.errors import UserError
from uavseg.inference.bundle import BundleInfo
from uavseg.ingest.labels.class_rows import parse_colour


def with_resolution(info: BundleInfo, metres_per_pixel: float | None) -> BundleInfo:
    """Return the model with the ground resolution that it learnt at, if that is given."""
    if metres_per_pixel is None:
        return info
    if not 0 < metres_per_pixel < math.inf:
        raise UserError(f"A ground resolution of {metres_per_pixel:g} m is impossible. Give one above 0.")
    return info.model_copy(update={"metres_per_pixel": metres_per_pixel})


def with_names(info: BundleInfo, names: Mapping[str, str]) -> BundleInfo:
    """Return the model with its classes renamed, all at once, from the keys of `names` to the values."""
    before = [label.name for label in info.classes]
    after = list(before)
    for old, new in names.items():
        if not name_key(new):
            raise UserError(f"The class '{old}' is given no name. Write --rename '{old}=NEW'.")
        if is_void_name(old) != is_void_name(new):
            raise UserError(
                f"'{old}' cannot become '{new}', since a name such as `unlabeled` keeps a class out of the "
                "scores. Choose another name, or train with the right class table."
            )
        after[info.class_index(old)] = " ".join(new.split())
    keys = list(map(name_key, after))
    if shared := [name for name, key in zip(after, keys, strict=True) if keys.count(key) > 1]:
        raise UserError(f"Two classes would be named '{shared[0]}'. Give each class its own name.")
    if after == before:
        return info
    return info.model_copy(
        update={"classes": info.classes_named(after), "former_names": (*info.former_names, tuple(before))}
    )


def with_colours(info: BundleInfo, colours: Mapping[str, str | Colour]) -> BundleInfo:
    """Return the model with the named classes in other colours."""
    classes = list(info.classes)
    for name, value in colours.items():
        try:
            colour = parse_colour(value)
        except ValueError as error:
            raise UserError(
                f"'{value}' is not a colour for '{name}'. Write it as #3C1098 or 60,16,152."
            ) from error
        index = info.class_index(name)
        classes[index] = classes[index].model_copy(update={"colour": colour})
    for label in (classes[info.class_index(name)] for name in colours):
        if others := [other.name for other in classes if other is not label and other.colour == label.colour]:
            raise UserError(f"'{label.name}' and '{others[0]}' would share a colour. Give each its own.")
    return info.model_copy(update={"classes": tuple(classes)})
