seed: 0
width: 16
resume_from: ??? # reading it raises
model:
  _target_: __main__.Regressor
  width: ${width}
  dropout: 0.2
optimizer:
  _target_: torch.optim.SGD
  lr: 0.1
  momentum: 0.9
noise: ${uniform:0.0,0.1} # each read draws from the global generator
hydra:
  output_subdir: null
  run:
    dir: outputs/${oc.env:RANK}
