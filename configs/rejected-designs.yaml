# transnets compare --config configs/rejected-designs.yaml --data.source REVIEWS --run.dir runs/designs
#
# The four designs that the paper's section 2.6 rejects, each tested against plain TransNet.
compare:
  models: [transnet, joint-loss, frozen-target, shared-encoder, no-transform-dropout]
  against: transnet
  seeds: [0, 1, 2]
