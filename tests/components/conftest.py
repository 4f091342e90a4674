from tests.components.site import profile  # noqa: F401
from tests.registry.fixtures import painted, shelf  # noqa: F401
