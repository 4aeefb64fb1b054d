regions:
  # The DyAd paper's box is 150 to 120 W, 50 to 20 S. It does not say which 320 x 320 cells of
  # 1/12 degree make its 25 tiles; these are the ones from the south-west corner.
  paper-pacific:
    title: The South Pacific of the DyAd paper, cropped to 5 x 5 tiles
    west: -150
    east: -123.4
    south: -50
    north: -23.4
    time: [2018, 2020]

  agulhas: {title: Agulhas Current and retroflection, west: 10, east: 36, south: -45, north: -29}
  bay-of-biscay: {title: Bay of Biscay, west: -10, east: -1, south: 43, north: 48.5}
  fiji: {title: Fiji and the date line, west: 172, east: -174, south: -23, north: -12}
  gulf-of-mexico: {title: Gulf of Mexico, west: -98, east: -80, south: 18, north: 31}
  gulf-stream: {title: Gulf Stream, west: -78, east: -52, south: 30, north: 46}
  kuroshio: {title: Kuroshio and its extension, west: 130, east: 156, south: 27, north: 43}
  tasman: {title: Western Tasman Sea, west: 148, east: 164, south: -43, north: -27}
  west-mediterranean: {title: Western Mediterranean, west: -5.5, east: 12, south: 35, north: 44.5}
