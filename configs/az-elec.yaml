# transnets train --config configs/az-elec.yaml --data.source PATH_OR_S3_URL
#
# AZ-Elec: Amazon's Electronics reviews, May 1996 to July 2014 (McAuley et al., 2015).
# The paper gives its publisher's page as http://jmcauley.ucsd.edu/data/amazon. Take the category's complete,
# de-duplicated 2014 file of 7,824,482 reviews, not the 5-core one, and leave it compressed.
data:
  name: az-elec
  source: data/reviews_Electronics.json.gz
