# transnets train --config configs/az-mov.yaml --data.source PATH_OR_S3_URL
#
# AZ-Mov: Amazon's Movies and TV reviews, May 1996 to July 2014 (McAuley et al., 2015).
# The paper gives its publisher's page as http://jmcauley.ucsd.edu/data/amazon. Take the category's complete,
# de-duplicated 2014 file of 4,607,047 reviews, not the 5-core one, and leave it compressed.
data:
  name: az-mov
  source: data/reviews_Movies_and_TV.json.gz
