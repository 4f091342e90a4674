"""What pages and reports are written with.

`html.render` fills in the `templates`, which inline the scripts and styles in `assets`. `viewer` packs
pictures for the zooming viewer, and `markdown` escapes text.
"""
