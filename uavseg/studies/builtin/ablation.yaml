title: Ablation of the enhanced DeepLab V3+
datasets:
  aeroscapes: {protocols: [aeroscapes, aeroscapes-no-background]}
settings: {preset: deeplab, steps: 20000, crop_size: 512, batch_size: 8, rare_share: 0}
small: {backbone: resnet18, steps: 150, crop_size: 96}
# The paper's tick columns are garbled; rows are matched to it by their order and speed.
variants:
  - name: baseline
    paper:
      aeroscapes:
        miou: .6872
        mpa: .7679
        images_per_second: 31.17
        iou: {background: .8044, road: .8687, vegetation: .9450, construction: .7928, sky: .9539, animal: .6615,
              boat: .7291, person: .5929, bike: .1952, car: .8591, drone: .5968, obstacle: .2469}
  - name: attention
    settings: {attention: true}
    paper: {aeroscapes: {miou: .7040, mpa: .7834, images_per_second: 30.40}}
  - name: fusion
    settings: {fusion: true}
    paper: {aeroscapes: {miou: .7025, mpa: .7699, images_per_second: 29.27}}
  - name: loss
    settings: {loss: hybrid}
    paper: {aeroscapes: {miou: .7187, mpa: .7946, images_per_second: 31.12}}
  - name: attention+fusion
    settings: {attention: true, fusion: true}
    paper: {aeroscapes: {miou: .7102, mpa: .7851, images_per_second: 29.04}}
  - name: attention+loss
    settings: {attention: true, loss: hybrid}
    paper: {aeroscapes: {miou: .7308, mpa: .8120, images_per_second: 29.85}}
  - name: fusion+loss
    settings: {fusion: true, loss: hybrid}
    paper: {aeroscapes: {miou: .7296, mpa: .8121, images_per_second: 29.28}}
  - name: enhanced
    settings: {preset: deeplab-enhanced}
    paper:
      aeroscapes:
        miou: .7426
        mpa: .8195
        images_per_second: 29.14
        iou: {background: .7668, road: .8364, vegetation: .9323, construction: .7864, sky: .9621, animal: .7130,
              boat: .8192, person: .6574, bike: .4320, car: .9067, drone: .7288, obstacle: .3700}
