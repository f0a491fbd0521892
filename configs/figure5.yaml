# transnets tune --config configs/figure5.yaml --data.source REVIEWS --run.dir runs/figure5
#
# The paper's Figure 5: MSE against the number of Transform layers, with error bars over seeds, in grid.png.
recipe: paper
tune:
  search: grid
  seeds: [0, 1, 2]
  space:
    model.layers: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
