title: What the enhanced DeepLab paper leaves open
settings: {preset: deeplab-enhanced, steps: 20000, crop_size: 512, batch_size: 8, rare_share: 0}
small: {backbone: resnet18, steps: 150, crop_size: 96}
variants:
  - name: after-aspp
    settings: {attention_place: aspp, attention_softmax: false, dice_classes: present}
  - name: in-backbone
    settings: {attention_place: backbone, attention_softmax: false, dice_classes: present}
  - name: on-low-level
    settings: {attention_place: low-level, attention_softmax: false, dice_classes: present}
  - name: softmax
    settings: {attention_place: aspp, attention_softmax: true, dice_classes: present}
  - name: dice-over-all
    settings: {attention_place: aspp, attention_softmax: false, dice_classes: all}
