# transnets train --config configs/yelp17.yaml --data.source PATH_OR_S3_URL
#
# Yelp17: the Yelp Dataset Challenge release of early 2017, with 4,153,150 reviews.
# The paper gives its publisher's page as https://www.yelp.com/dataset_challenge. Unpack the review file from
# the archive. Yelp's later releases are read in the same way, but they hold other reviews.
data:
  name: yelp17
  source: data/yelp_academic_dataset_review.json
