# Daily products of Copernicus Marine. Their coverage moves, so it is read from the service.
datasets:
  glorys12:
    title: GLORYS12 global reanalysis, 1/12 degree
    credit: Mercator Ocean International, E.U. Copernicus Marine Service Information
    copernicus:
      cmems_mod_glo_phy_my_0.083deg_P1D-m: [thetao, so, uo, vo, zos]

  global-analysis:
    title: Global analysis and forecast, 1/12 degree
    credit: Mercator Ocean International, E.U. Copernicus Marine Service Information
    forecast_days: 10
    copernicus:
      cmems_mod_glo_phy-thetao_anfc_0.083deg_P1D-m: [thetao]
      cmems_mod_glo_phy-cur_anfc_0.083deg_P1D-m: [uo, vo]
      cmems_mod_glo_phy_anfc_0.083deg_P1D-m: [zos]
    on_request:  # an archive keeps the variables that it began with
      cmems_mod_glo_phy-so_anfc_0.083deg_P1D-m: [so]

  mediterranean:
    title: Mediterranean analysis and forecast, 1/24 degree
    credit: CMCC, E.U. Copernicus Marine Service Information
    forecast_days: 10
    copernicus:
      cmems_mod_med_phy-tem_anfc_4.2km_P1D-m: [thetao]
      cmems_mod_med_phy-cur_anfc_4.2km_P1D-m: [uo, vo]
      cmems_mod_med_phy-ssh_anfc_4.2km_P1D-m: [zos]
    on_request:
      cmems_mod_med_phy-sal_anfc_4.2km_P1D-m: [so]

  ostia:
    title: OSTIA sea surface temperature, reprocessed, 1/20 degree
    credit: Met Office, E.U. Copernicus Marine Service Information
    copernicus:
      METOFFICE-GLO-SST-L4-REP-OBS-SST: [analysed_sst]

  ostia-nrt:
    title: OSTIA sea surface temperature, near real time, 1/20 degree
    credit: Met Office, E.U. Copernicus Marine Service Information
    copernicus:
      METOFFICE-GLO-SST-L4-NRT-OBS-SST-V2: [analysed_sst]

  duacs:
    title: DUACS sea level and geostrophic currents, reprocessed, 1/8 degree
    credit: CLS, E.U. Copernicus Marine Service Information
    ice_gaps: true
    copernicus:
      cmems_obs-sl_glo_phy-ssh_my_allsat-l4-duacs-0.125deg_P1D: [adt, sla, ugos, vgos]
