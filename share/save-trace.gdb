# Commands that save a halted target's trace buffer and print the tracedec command for it.
# They need no Python. docs/post-mortem.md has the guide; `help tracedec-etb` has the usage.

# ADDRESS VALUE
define tracedec--write
  set var *(unsigned int *)($arg0) = $arg1
end

# ADDRESS BITS WANTED. Leaves $td_ready 0 if the bits never come to be as wanted.
define tracedec--wait
  set $td_ready = 0
  set $td_tries = 200
  while !$td_ready && $td_tries
    set $td_ready = (*(unsigned int *)($arg0) & $arg1) == $arg2
    set $td_tries = $td_tries - 1
  end
end

# Unlocks the ETB or TMC at $td_base. If it is capturing, flushes it and stops its formatter.
define tracedec--stop
  tracedec--write $td_base+0xfb0 0xc5acce55
  set $td_capturing = *(unsigned int *)($td_base + 0x20) & 1
  set $td_control = *(unsigned int *)($td_base + 0x304)
  if $td_capturing
    tracedec--write $td_base+0x304 $td_control|0x1000
    tracedec--write $td_base+0x304 $td_control|0x1040
    tracedec--wait $td_base+0x300 2 2
    if !$td_ready
      echo The flush did not finish, so the newest trace may be missing.\n
    end
  end
  set $td_size = *(unsigned int *)($td_base + 0x04) * 4
  set $td_wrapped = *(unsigned int *)($td_base + 0x0c) & 1
  set $td_pointer = *(unsigned int *)($td_base + 0x18)
end

# FILE. Copies the RAM from its start, a word at a time: all of it, or up to $td_pointer.
define tracedec--read-ram
  tracedec--write $td_base+0x20 0
  tracedec--write $td_base+0x14 0
  set $td_saved = 0
  while $td_saved < ($td_wrapped ? $td_size : $td_pointer)
    set $td_word = *(unsigned int *)($td_base + 0x10)
    tracedec--put $arg0
  end
end

# FILE. Adds $td_word to it.
define tracedec--put
  if $td_saved
    append binary value $arg0 $td_word
  else
    dump binary value $arg0 $td_word
  end
  set $td_saved = $td_saved + 4
end

# FILE ELF OPTION
define tracedec--report
  if $td_saved
    printf "Saved %u bytes. Decode them with:\n", $td_saved
    echo tracedec -i $arg0 --elf $arg1 $arg2
    if $td_wrapped
      printf " --wrap 0x%x", $td_pointer
    end
    echo \ --last 50\n
  else
    echo The buffer is empty, and nothing was saved. Check the address, and that tracing was on.\n
  end
end

# FILE ELF
define tracedec--report-formatted
  if $td_control & 3
    tracedec--report $arg0 $arg1 --framing=frames
  else
    tracedec--report $arg0 $arg1 --framing=none
  end
end

define tracedec-etb
  if $argc != 3
    help tracedec-etb
  else
    set $td_base = (unsigned long long)($arg0)
    tracedec--stop
    # An ETB's pointers count words.
    set $td_pointer = $td_pointer * 4
    tracedec--read-ram $arg1
    tracedec--report-formatted $arg1 $arg2
  end
end
document tracedec-etb
Stop an Embedded Trace Buffer and save it.
Usage: tracedec-etb REGISTERS FILE ELF
REGISTERS is the address of its registers. ELF is only put into the command that is printed.
end

define tracedec-etf
  if $argc != 3
    help tracedec-etf
  else
    set $td_base = (unsigned long long)($arg0)
    tracedec--stop
    if *(unsigned int *)($td_base + 0x28) & 3
      echo It is a FIFO, and keeps no trace. Set its MODE register to 0, circular buffer.\n
    else
      if $td_capturing
        # A TMC that has stopped hands out its words oldest first, and then all ones.
        tracedec--wait $td_base+0x0c 4 4
        set $td_saved = 0
        set $td_wrapped = 0
        set $td_word = *(unsigned int *)($td_base + 0x10)
        while $td_word != 0xffffffff && $td_saved < $td_size
          tracedec--put $arg1
          set $td_word = *(unsigned int *)($td_base + 0x10)
        end
        tracedec--write $td_base+0x20 0
      else
        tracedec--read-ram $arg1
      end
      tracedec--report-formatted $arg1 $arg2
    end
  end
end
document tracedec-etf
Stop a Trace Memory Controller that is an ETF or ETB, and save it.
Usage: tracedec-etf REGISTERS FILE ELF
REGISTERS is the address of its registers. ELF is only put into the command that is printed.
end

define tracedec-mtb
  if $argc != 3
    help tracedec-mtb
  else
    set $td_base = (unsigned long long)($arg0)
    set $td_master = *(unsigned int *)($td_base + 4)
    tracedec--write $td_base+4 $td_master&0x7fffffff
    set $td_position = *(unsigned int *)$td_base
    set $td_ram = *(unsigned int *)($td_base + 12)
    # POSITION has only the low bits of an address. Writing ones shows how many.
    tracedec--write $td_base 0xfffffff8
    set $td_bits = *(unsigned int *)$td_base | 7
    tracedec--write $td_base $td_position
    set $td_size = (unsigned int)16 << ($td_master & 31)
    set $td_wrapped = $td_position & 4
    set $td_pointer = $td_position & ($td_size - 8)
    set $td_start = $td_ram + ((($td_position & ~($td_size - 1)) - $td_ram) & $td_bits)
    set $td_saved = $td_wrapped ? $td_size : $td_pointer
    if $td_saved
      dump binary memory $arg1 $td_start $td_start+$td_saved
    end
    tracedec--report $arg1 $arg2 --protocol=mtb
  end
end
document tracedec-mtb
Stop a Micro Trace Buffer and save it.
Usage: tracedec-mtb REGISTERS FILE ELF
REGISTERS is the address of its registers. ELF is only put into the command that is printed.
end
