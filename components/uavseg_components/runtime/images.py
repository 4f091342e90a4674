"""The images that components run in. No step runs pip."""

from kfp import dsl

from uavseg import __version__

cpu_component = dsl.component(base_image=f"uavseg-steps:{__version__}", install_kfp_package=False)
gpu_component = dsl.component(base_image=f"uavseg-train:{__version__}", install_kfp_package=False)
