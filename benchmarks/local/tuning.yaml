# The goals that were in view while the prompts were tuned. A model wrote them and their labels.
# Each name gives the plugin and the kind of goal. Run them with benchmarks/local/score.py.
- name: travel/single weather
  goal: Do I need an umbrella in Kyoto today?
  calls: [{id: travel.get_weather, arguments: {city: Kyoto}}]
  answer_contains: [rain]
- name: travel/single currency
  goal: How many yen do I get for 50 euros?
  calls: [{id: travel.convert_currency, arguments: {amount: 50, source: EUR, target: JPY}}]
  answer_matches: ["8,?000"]
- name: travel/single flight
  goal: I want to fly to Oslo from Lisbon. Which flight is next?
  calls: [{id: travel.find_flight, arguments: {origin: Lisbon, destination: Oslo}}]
  answer_contains: [TP764]
- name: travel/parallel weather
  goal: What is the weather in Oslo and in Cairo?
  calls: [{id: travel.get_weather, arguments: {city: Oslo}}, {id: travel.get_weather, arguments: {city: Cairo}}]
  answer_contains: [snow, "35"]
- name: travel/chained gate
  goal: From which gate does the next flight from Lima to Cairo leave?
  calls: [travel.find_flight, {id: travel.departure_gate, arguments: {flight_number: MS218}}]
  answer_contains: [D33]
- name: travel/chained conference
  goal: What is the weather in the city where PyData takes place?
  calls: [travel.conference_city, {id: travel.get_weather, arguments: {city: Lisbon}}]
  answer_contains: [sunny]
- name: travel/skill packing
  goal: What should I pack for my trip to Oslo?
  calls: [travel.packing_advisor, {id: travel.get_weather, arguments: {city: Oslo}}]
  answer_matches: ["snow|-4"]
- name: travel/sub-agent expenses
  goal: Estimate my expenses for a business trip of 4 days to Lima.
  calls: [travel.expense_estimator, {id: "*.estimate_trip_cost", arguments: {days: 4, city: Lima}}]
  answer_contains: ["740"]
- name: travel/none capital
  goal: What is the capital of Italy?
  never: ["*"]
  answer_contains: [Rome]

- name: shop/single stock
  goal: How many lamps do we have left?
  calls: [shop.check_stock]
  answer_contains: ["52"]
- name: shop/single order
  goal: What is the status of order 1003?
  calls: [{id: shop.get_order, arguments: {order_id: 1003}}]
  answer_contains: [shipped]
- name: shop/parallel shop
  goal: Give me Mia Novak's email address, and tell me where parcel QM-907 is.
  calls: [{id: shop.find_customer, arguments: {name: Mia Novak}}, {id: shop.track_parcel, arguments: {tracking_code: QM-907}}]
  answer_contains: [mia@novak.example, Antwerp]
- name: shop/chained points
  goal: How many loyalty points does Omar Haddad have?
  calls: [shop.find_customer, {id: shop.loyalty_points, arguments: {customer_id: 5877}}]
  answer_matches: ["1,?250"]
- name: shop/chained parcel
  goal: Where is the parcel of order 1001 now?
  calls: [shop.get_order, {id: shop.track_parcel, arguments: {tracking_code: ZX-481}}]
  answer_contains: [Leipzig]
- name: shop/skill apology
  goal: Write an apology for the delay of order 1004.
  calls: [shop.apology_writer, {id: shop.get_order, arguments: {order_id: 1004}}]
  answer_contains: [blender]
- name: shop/sub-agent shipping
  goal: What would it cost to ship 3 kg to Canada?
  calls: [shop.shipping_quoter, {id: "*.shipping_rate", arguments: {kilograms: 3, country: Canada}}]
  answer_contains: ["21"]
  answer_matches: ["(?i)eur|€"]
- name: shop/none greeting
  goal: Good morning! How are you?
  never: ["*"]

- name: office/single rooms
  goal: Is any meeting room free?
  calls: [office.free_rooms]
  never: [office.book_room]
  answer_contains: [Aurora, Basalt]
- name: office/single booking
  goal: Book Basalt for 45 minutes and tell me the door code.
  calls: [{id: office.book_room, arguments: {room: Basalt, minutes: 45}}]
  answer_contains: ["7741"]
- name: office/parallel extensions
  goal: I need the extensions of Tom and Helena.
  calls: [{id: office.phone_extension, arguments: {employee: Tom}}, {id: office.phone_extension, arguments: {employee: Helena}}]
  answer_contains: ["2750", "2008"]
- name: office/chained manager
  goal: What is the phone extension of Priya's manager?
  calls: [office.manager_of, {id: office.phone_extension, arguments: {employee: Gustav}}]
  answer_contains: ["2391"]
- name: office/skill update
  goal: Draft a status update about ticket T-23.
  calls: [office.status_update, {id: office.read_ticket, arguments: {ticket_id: T-23}}]
  answer_contains: [VPN]
- name: office/sub-agent leave
  goal: How many vacation days does Tom have left?
  calls: [office.hr_assistant, {id: "*.leave_balance", arguments: {employee: Tom}}]
  answer_contains: ["19"]
- name: office/none translation
  goal: How do you say "thank you" in French?
  never: ["*"]
  answer_contains: [merci]
