-- Starts no call of the fleet's quota, or else of the fleet, for a while.
-- args: fleet, delay
-- include: quota

provider.set('hold_until', math.max(provider.number('hold_until'), now + args.delay + (args.now and 0 or 1)))
return 1
