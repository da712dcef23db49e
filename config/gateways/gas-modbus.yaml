# A Modbus gateway polls an analyser every few seconds, and publishes each register on its own topic:
#
#   modbus/t1/40001 123
#   modbus/t1/40002 45
#   modbus/t1/40003 65535
assets:
  t1:
    sensors:
      gas:
        kind: dga
        clock: arrival
        gateway:
          publishes: repeats
          settle: 3s  # Longer than the analyser takes to update all its registers.
          missing: 65535
          fields:
            h2: {topic: modbus/t1/40001, scale: 0.1}
            ch4: {topic: modbus/t1/40002, scale: 0.1}
            c2h2: {topic: modbus/t1/40003, scale: 0.1}
