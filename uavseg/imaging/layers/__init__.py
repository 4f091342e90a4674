"""What the reader does with each file of a scene.

`files.open_layer` opens one as a `layer.Layer`. `naming` names its bands, `borders` finds no-data that it
does not mark, `warped` puts it on another file's grid, and `height` finds the ground under a surface model.
"""
