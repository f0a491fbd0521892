# transnets tune --config configs/sweep-all.yaml --data.source FOLDER_OR_S3_URL --run.dir runs/all
#
# A sweep and a winner for each of the paper's four data sets. --data.source is the folder that holds the files.
data:
  source: data
tune:
  trials: 20
  grace_steps: 3000
  datasets:
    yelp17: yelp_academic_dataset_review.json
    az-elec: reviews_Electronics.json.gz
    az-csj: reviews_Clothing_Shoes_and_Jewelry.json.gz
    az-mov: reviews_Movies_and_TV.json.gz
  space:
    model.layers: {low: 1, high: 10}
    train.learning_rate: {low: 0.0003, high: 0.01, log: true}
    model.dropout: {low: 0.0, high: 0.7}
