# One reply to each question, unless env.factory or env.tools names something of your own.
factory: null
