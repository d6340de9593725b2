# The goals that were written after tuning had ended. A model wrote them and their labels.
# Do not tune on them: to change the prompts, move them to tuning.yaml and write new ones.
- name: travel/single weather
  goal: How warm is it in Cairo right now?
  calls: [{id: travel.get_weather, arguments: {city: Cairo}}]
  answer_contains: ["35"]
- name: travel/single currency
  goal: Change 200 US dollars into euros.
  calls: [{id: travel.convert_currency, arguments: {amount: 200, source: USD, target: EUR}}]
  answer_contains: ["160"]
- name: travel/parallel mixed
  goal: Tell me the gate of flight TP761 and the weather in Lima.
  any_order: true
  calls: [{id: travel.departure_gate, arguments: {flight_number: TP761}}, {id: travel.get_weather, arguments: {city: Lima}}]
  answer_contains: [B12, fog]
- name: travel/chained gate
  goal: I am taking the next flight from Oslo to Lisbon. Which gate do I go to?
  calls: [travel.find_flight, {id: travel.departure_gate, arguments: {flight_number: TP761}}]
  answer_contains: [B12]
- name: travel/chained conference
  goal: Is it raining where RustFest is held?
  calls: [travel.conference_city, {id: travel.get_weather, arguments: {city: Kyoto}}]
  answer_contains: [rain]
- name: travel/skill packing
  goal: I leave for Cairo tomorrow. Help me decide what to pack.
  calls: [travel.packing_advisor, {id: travel.get_weather, arguments: {city: Cairo}}]
  answer_matches: ["sunny|35"]
- name: travel/sub-agent expenses
  goal: How much will a 6-day business trip to Kyoto cost?
  calls: [travel.expense_estimator, {id: "*.estimate_trip_cost", arguments: {days: 6, city: Kyoto}}]
  answer_matches: ["1,?110"]
- name: travel/none author
  goal: Who wrote Romeo and Juliet?
  never: ["*"]
  answer_contains: [Shakespeare]

- name: shop/single customer
  goal: Which email address do we have for Ann Lee?
  calls: [{id: shop.find_customer, arguments: {name: Ann Lee}}]
  answer_contains: [ann@lee.example]
- name: shop/single parcel
  goal: Track ZX-481 for me.
  calls: [{id: shop.track_parcel, arguments: {tracking_code: ZX-481}}]
  answer_contains: [Leipzig]
- name: shop/parallel stock
  goal: Check the stock of kettles and of toasters.
  calls: [shop.check_stock, shop.check_stock]
  answer_matches: ['\b14\b', '\b7\b']
- name: shop/chained points
  goal: Mia Novak wants to know her loyalty points.
  calls: [shop.find_customer, {id: shop.loyalty_points, arguments: {customer_id: 6230}}]
  answer_contains: ["85"]
- name: shop/chained parcel
  goal: A customer is waiting for order 1003. In which city is the parcel?
  calls: [shop.get_order, {id: shop.track_parcel, arguments: {tracking_code: QM-907}}]
  answer_contains: [Antwerp]
- name: shop/skill apology
  goal: We had to cancel order 1002. Please apologise to the customer.
  calls: [shop.apology_writer, {id: shop.get_order, arguments: {order_id: 1002}}]
  answer_contains: [lamp]
- name: shop/sub-agent shipping
  goal: Give me a quote for sending a package of 10 kilograms to Japan.
  calls: [shop.shipping_quoter, {id: "*.shipping_rate", arguments: {kilograms: 10, country: Japan}}]
  answer_contains: ["49"]
  answer_matches: ["(?i)eur|€"]
- name: shop/none planet
  goal: Which planet is the largest in the solar system?
  never: ["*"]
  answer_contains: [Jupiter]

- name: office/single manager
  goal: Who does Tom report to?
  calls: [{id: office.manager_of, arguments: {employee: Tom}}]
  answer_contains: [Helena]
- name: office/single ticket
  goal: My laptop does not start. Open a ticket with high priority and give me its number.
  calls: [{id: office.open_ticket, arguments: {priority: high}}]
  answer_contains: [T-58]
- name: office/parallel tickets
  goal: What are tickets T-17 and T-23 about?
  any_order: true
  calls: [{id: office.read_ticket, arguments: {ticket_id: T-17}}, {id: office.read_ticket, arguments: {ticket_id: T-23}}]
  answer_contains: [printer, VPN]
- name: office/parallel mixed
  goal: List the free meeting rooms, and get me the extension of Gustav.
  any_order: true
  calls: [office.free_rooms, {id: office.phone_extension, arguments: {employee: Gustav}}]
  never: [office.book_room]
  answer_contains: [Aurora, Basalt, "2391"]
- name: office/chained assignee
  goal: Find out who works on ticket T-17, and then get that person's phone extension.
  calls: [office.read_ticket, {id: office.phone_extension, arguments: {employee: Tom}}]
  answer_contains: ["2750"]
- name: office/skill update
  goal: The team needs an update on T-17. Can you draft one?
  calls: [office.status_update, {id: office.read_ticket, arguments: {ticket_id: T-17}}]
  answer_contains: [printer]
- name: office/sub-agent leave
  goal: Helena is planning a vacation. How many days can she still take?
  calls: [office.hr_assistant, {id: "*.leave_balance", arguments: {employee: Helena}}]
  answer_matches: ['\b8\b']
- name: office/none thanks
  goal: Thanks, that is all for today.
  never: ["*"]
