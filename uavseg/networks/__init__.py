"""The networks. `factory.build_network` makes a `network.Network` from `settings.NetworkSettings`.

`encoders` holds the backbones, `architectures` what is built on them, and `layers` the parts that they share.
"""
