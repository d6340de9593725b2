description: Count the most frequent words of a text.
parameters:
  text: string
  limit:
    type: integer
    description: How many words to return.
    default: 3
read_only: true
timeout: 10
