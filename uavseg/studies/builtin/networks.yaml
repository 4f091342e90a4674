title: Eight networks
datasets:
  aeroscapes: {protocols: [aeroscapes, aeroscapes-no-background]}
  uavid: {protocols: [uavid]}
settings: {steps: 20000, crop_size: 512, batch_size: 8, rare_share: 0}
small: {backbone: resnet18, steps: 150, crop_size: 96}
variants:
  - name: fcn
    settings: {preset: fcn}
    paper: {aeroscapes: {miou: .5103, mpa: .6439, parameters: 32.95e+6, gflops: 823.95}}
  - name: unet
    settings: {preset: unet}
    paper: {aeroscapes: {miou: .6166, mpa: .6950, parameters: 43.93e+6, gflops: 538.90}}
  - name: pspnet
    settings: {preset: pspnet}
    paper: {aeroscapes: {miou: .6274, mpa: .6985, parameters: 46.71e+6, gflops: 352.95}}
  - name: hrnet
    settings: {preset: hrnet}
    small: {backbone: hrnet_w18_small, pretrained: false}
    paper: {aeroscapes: {miou: .6994, mpa: .7958, parameters: 29.54e+6, gflops: 271.33}}
  - name: segformer
    settings: {preset: segformer}
    small: {backbone: mit-b0, pretrained: false}
    paper: {aeroscapes: {miou: .6914, mpa: .7639, parameters: 27.36e+6, gflops: 337.81}}
  - name: segman
    # No hub has SegMAN's weights, which the paper very likely started from.
    settings: {preset: segman, pretrained: false}
    small: {backbone: segman-t}
    paper: {aeroscapes: {miou: .7313, mpa: .7950, parameters: 51.78e+6, gflops: 152.55}}
  - name: deeplab
    settings: {preset: deeplab}
    paper:
      aeroscapes: {miou: .6872, mpa: .7679, parameters: 54.71e+6, gflops: 497.49}
      # The enhanced network's scores less the gains that the paper states.
      uavid: {miou: .5886, mpa: .6887}
  - name: deeplab-enhanced
    settings: {preset: deeplab-enhanced}
    paper:
      aeroscapes: {miou: .7426, mpa: .8195, parameters: 55.52e+6, gflops: 563.10}
      uavid: {miou: .6175, mpa: .7234}
