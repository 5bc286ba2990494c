<!-- One kilogram on a slide, with no limits: the scalar system of the theory. -->
<mujoco model="mass">
  <worldbody>
    <geom type="capsule" fromto="-1 0 0.06 1 0 0.06" size="0.008" rgba="0.3 0.32 0.36 1"/>
    <body name="cart" pos="0 0 0.06">
      <joint name="slide" type="slide" axis="1 0 0"/>
      <geom type="box" size="0.06 0.04 0.04" mass="1" rgba="0.25 0.47 0.75 1"/>
      <site name="tip"/>
    </body>
  </worldbody>
  <actuator>
    <position joint="slide" kp="100" kv="20"/>
  </actuator>
</mujoco>
