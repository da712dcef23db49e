# One gateway sends two transformers' gas, and the load, in one message:
#
#   gw/7/data {"ts": "01.03.2026 13:00:00", "status": "OK", "load": {"kw": 41500}, "units": [
#     {"id": "T1", "dga": {"H2": 123, "CH4": {"v": 45, "q": 192}, "C2H2": "<0.5", "CO": -999, "O2": 2.1}}]}
assets:
  t1:
    sensors:
      gas:
        kind: dga
        topic: gw/7/data
        gateway: &analyser
          root: units[id=T1].dga
          time: &clock {path: ts, format: "%d.%m.%Y %H:%M:%S", zone: Europe/Oslo}
          valid: {status: OK}
          missing: -999
          fields:
            h2: {path: H2, scale: 0.1}
            ch4: {path: CH4.v, valid: {CH4.q: 192}}
            c2h2: C2H2
            co: CO
            o2: {path: O2, unit: "%"}
      scada:
        kind: operating
        topic: gw/7/data
        gateway:
          time: *clock
          fields:
            load_mw: {path: load.kw, unit: kW}
  t2:
    sensors:
      gas:
        kind: dga
        topic: gw/7/data
        gateway:
          <<: *analyser
          root: units[id=T2].dga
