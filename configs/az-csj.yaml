# transnets train --config configs/az-csj.yaml --data.source PATH_OR_S3_URL
#
# AZ-CSJ: Amazon's Clothing, Shoes and Jewelry reviews, May 1996 to July 2014 (McAuley et al., 2015).
# The paper gives its publisher's page as http://jmcauley.ucsd.edu/data/amazon. Take the category's complete,
# de-duplicated 2014 file of 5,748,920 reviews, not the 5-core one, and leave it compressed.
data:
  name: az-csj
  source: data/reviews_Clothing_Shoes_and_Jewelry.json.gz
