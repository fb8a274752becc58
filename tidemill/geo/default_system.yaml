version: 1
slot: 10 minutes
bandwidth: {local: 1.25 GB, remote: 125 MB}  # In a second.
server-types:
  frugal: {speed: 1.0, power: 40, vms: 4}  # Watts for each busy VM.
  modest: {speed: 1.5, power: 66, vms: 4}
  brisk: {speed: 2.0, power: 104, vms: 4}
  fast: {speed: 3.0, power: 210, vms: 4}
data-centres:
  first: &like-first
    servers: [frugal, modest, brisk, fast, frugal, modest, brisk, fast, frugal, modest, brisk, fast]
    prices: [  # For a kWh, by local hour.
      0.06, 0.06, 0.06, 0.06, 0.06, 0.06, 0.06, 0.18, 0.18, 0.18, 0.18, 0.11,
      0.11, 0.11, 0.11, 0.11, 0.11, 0.18, 0.18, 0.18, 0.18, 0.11, 0.11, 0.11,
    ]
    zone: DE_LU
  second: {<<: *like-first, price-factor: 0.9, hour-offset: 6, zone: NO2}
  third: {<<: *like-first, price-factor: 1.2, hour-offset: 12, zone: PL}
  fourth: {<<: *like-first, price-factor: 0.8, hour-offset: 18, zone: IT_NORTH}
